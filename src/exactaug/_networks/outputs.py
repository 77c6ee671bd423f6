"""`expected_output`: test-time augmentation."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from .._stages.pipeline import snapshot
from .averaging import Averaging, average
from .calling import Model, check_model, in_eval_mode


def expected_output(
    model: Model,
    aug: Any,
    images: Tensor,
    *,
    views: int = 16,
    activation: Callable[[Tensor], Tensor] | None = None,
    chunk_size: int | None = None,
) -> Tensor:
    """The mean of `activation(model(view))` over deterministic, weighted views of each image.

    The model runs in eval mode, on `chunk_size` views at a time.

    >>> model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(64, 10))
    >>> softmax = torch.nn.Softmax(1)
    >>> ea.expected_output(model, ea.Rotate(15), torch.rand(4, 1, 8, 8), activation=softmax).shape
    torch.Size([4, 10])
    """
    check_model(model)
    if activation is not None:
        check_model(activation, "activation")
    stage, plan = snapshot(aug, learning=True), Averaging.read("quadrature", views, chunk_size)
    batch, single = stage._as_batch(images)

    def measure(outputs: Tensor, _: None) -> Tensor:
        return outputs if activation is None else activation(outputs)

    means = average(in_eval_mode(model), measure, stage, batch, None, plan)
    return means[0] if single else means
