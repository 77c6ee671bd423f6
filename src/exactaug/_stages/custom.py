"""The user's own functions as stages."""

import copy
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from .._errors import DimensionMismatchError, InvalidArgumentError
from .._laws import Parameter, as_law
from .._pixels import check_images, to_working
from .._randomness import Source, global_seed
from .base import LawStage, Stage
from .batch import Batch, Frame


class Custom(Stage):
    """A function of which nothing is known: its output's shape is found by trying it."""

    _is_affine = False
    _keeps_range = False
    fn: Callable[..., Tensor]

    def _configure(self) -> None:
        if not callable(self.fn) or isinstance(self.fn, type):
            raise InvalidArgumentError(
                f"{self.fn!r} is not a stage or a function of a batch. Pass one such as Rotate(15)."
            )
        self._frames: dict[Frame, Frame] = {}

    def _trial_values(self, like: Tensor) -> tuple[Tensor, ...]:
        return ()

    def _frame(self, frame: Frame) -> Frame:
        if frame not in self._frames:
            # A copy of a module, so that the trial leaves no trace in running statistics.
            fn = copy.deepcopy(self.fn) if isinstance(self.fn, nn.Module) else self.fn
            grey = torch.full((2, *frame.shape), 0.5, dtype=frame.dtype, device=frame.device)
            with torch.no_grad(), global_seed(0, frame.device):
                self._frames = {frame: Frame.of(self._call(fn, grey, self._trial_values(grey)))}
        return self._frames[frame]

    def _check(self, frame: Frame) -> None:
        """Any shape may do."""

    def _call(
        self, fn: Callable[..., Tensor], images: Tensor, values: tuple[Tensor, ...]
    ) -> Tensor:
        result = fn(images, *[value.to(images.dtype) for value in values])
        name = f"The result of {self._text_of('fn')}"
        check_images(result, name)
        if result.shape[0] != images.shape[0]:
            raise DimensionMismatchError(
                f"{name} has {result.shape[0]} rows for {images.shape[0]} images. Return one each."
            )
        return to_working(result).to(images.dtype)

    def _apply_fn(self, batch: Batch, values: tuple[Tensor, ...]) -> Batch:
        images = to_working(batch.images)
        if images is batch.images and not batch.overwrite:
            images = images.clone()  # the function may work in place
        result = self._call(self.fn, images, values)
        if batch.companions and result.shape[2:] != images.shape[2:]:
            raise DimensionMismatchError(
                f"{self._text_of('fn')} resizes the images, and masks or aligned tensors cannot "
                "follow it. Use Crop or ResizedCrop."
            )
        # The result may be memory that the function keeps, so it is not for overwriting.
        return batch._replace(images=result, overwrite=False)

    def _text_of(self, argument: str) -> str:
        return getattr(self.fn, "__name__", None) or repr(self.fn)


class Parametric(Custom, LawStage):
    """Your own `fn(images, *values)`, with a (B,) tensor of values drawn from each law.

    It need not be linear, and is integrated with nodes like any stage. It gets float images, must
    treat each sample by itself, and takes all its randomness from the values. A number as a law is
    a radius about 0.

    >>> gamma = ea.Parametric(lambda x, g: x ** g[:, None, None, None], ea.LogUniform(0.5, 2))
    >>> gamma(torch.rand(8, 3, 32, 32)).shape
    torch.Size([8, 3, 32, 32])
    """

    laws: tuple[Parameter, ...]

    def __init__(self, fn: Callable[..., Tensor], *laws: Parameter) -> None:
        super().__init__(fn=fn, laws=laws)

    def _configure(self) -> None:
        super()._configure()
        self._parameter_laws = tuple(as_law(self._named("law"), law) for law in self.laws)

    def _trial_values(self, like: Tensor) -> tuple[Tensor, ...]:
        return tuple(law._quantile(like.new_full((2,), 0.5)) for law in self._parameter_laws)

    def _frame(self, frame: Frame) -> Frame:
        return super()._frame(frame) if self.training else frame

    def _transform(self, batch: Batch, drawn: tuple[Tensor, ...]) -> Batch:
        return self._apply_fn(batch, drawn)

    def __repr__(self) -> str:
        return f"Parametric({', '.join([self._text_of('fn'), *map(repr, self.laws)])})"


class Function(Custom):
    """Any other callable in a pipeline. Its draw is a seed for torch's global generator, so that a
    random function obeys `generator=` and can be replayed. It also runs in eval mode."""

    _is_random = False

    def __init__(self, fn: Callable[[Tensor], Tensor]) -> None:
        super().__init__(fn=fn)

    def _draw(self, source: Source, frame: Frame) -> Any:
        if torch.compiler.is_compiling() or not self.training:
            return ()
        return (source.uniform() * 2**52).long()

    def _transform(self, batch: Batch, drawn: Any) -> Batch:
        if not isinstance(drawn, Tensor):
            return self._apply_fn(batch, ())
        with global_seed(int(drawn[0]), batch.images.device):
            return self._apply_fn(batch, ())

    def __repr__(self) -> str:
        return self._text_of("fn")


def as_stage(stage: Any) -> Stage:
    return stage if isinstance(stage, Stage) else Function(stage)
