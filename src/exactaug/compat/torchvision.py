"""torchvision's `v2.MixUp` and `v2.CutMix`, on exactaug's kernels.

As in torchvision, one draw serves the batch, a sample's partner is the one before it, and eval mode
mixes too.
"""

import math
from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any

import torch
from PIL import Image
from torch import Tensor
from torch.utils._pytree import tree_flatten, tree_unflatten

from .. import _kernels
from .._core.checks import positive
from .._core.distributions import symmetric_beta
from .._core.errors import InvalidArgumentError, InvalidImageSizeError
from .._core.labels import IGNORE_INDEX, check_labels, check_num_classes
from .._core.tensors import check_images, marked, sent, unmarked, working_dtype
from .._ops.mixing import Mix, MixDraw, Mixer, ordered_partners
from .._ops.running.batch import Batch
from .._ops.running.run import run

__all__ = ["CutMix", "MixUp"]

_tv_tensors: Any = import_module("torchvision.tv_tensors")
_v2: Any = import_module("torchvision.transforms.v2")
_Box = list[list[int]]
_BLEND, _CUT = Mixer("MixUp", 1, None), Mixer("CutMix", 1, 2)


class _Mixing(_v2.Transform):
    """What `MixUp` and `CutMix` share: their arguments, and how they read their input.

    Args:
        alpha: The α of Beta(α, α), from which λ, the samples' own weight, is drawn. It must be
            above 0, and at 1 λ is uniform.
        num_classes: How many classes there are. It is needed if the labels are class indices.
        labels_getter: A function that returns the labels from the input. With "default" they are
            its second item, or lie under a key that contains "label".
    """

    def __init__(
        self,
        *,
        alpha: float = 1.0,
        num_classes: int | None = None,
        labels_getter: str | Callable[[Any], Tensor] = "default",
    ) -> None:
        super().__init__()
        check_num_classes(num_classes)
        if not callable(labels_getter) and labels_getter != "default":
            raise InvalidArgumentError(
                f'labels_getter is {labels_getter!r}. Pass "default" or a function of the input.'
            )
        self.alpha, self.num_classes = float(positive("alpha", alpha)), num_classes
        self._labels_getter = labels_getter if callable(labels_getter) else _default_labels

    def forward(self, *inputs: Any) -> Any:
        """The input in the same form, with mixed images and with labels (B, K).

        Args:
            *inputs: The images and the labels, in any nest of tuples, lists and dicts. Every
                `Image` and `Video` is mixed, or failing those the first plain tensor (B, C, H, W).
                The labels are class indices (B,) or rows (B, K).
        """
        sample = inputs if len(inputs) > 1 else inputs[0]
        labels, (leaves, structure) = self._labels_getter(sample), tree_flatten(sample)
        if not isinstance(labels, Tensor):
            raise InvalidArgumentError(
                f"The labels are of type {type(labels).__name__}. Pass them as a tensor, second or "
                'under the key "labels", or pass a labels_getter.'
            )
        places = self._places_of_images(leaves, labels)
        first = leaves[places[0]]
        check_labels("labels", labels, len(first), self.num_classes)
        if labels.ndim == 1 and labels.is_floating_point():
            raise InvalidArgumentError("labels holds floats. Pass integer class indices or (B, K).")
        unit = torch.rand(1, 2, dtype=torch.float64, device="cpu")
        own, box = self._settle(float(symmetric_beta(self.alpha, unit)), *first.shape[-2:])

        mix = _for_batch(labels, own, None)[:2]
        dense = _kernels.mixed_labels("labels", labels, mix, self.num_classes, 0, IGNORE_INDEX)
        for place in places:
            leaves[place] = _mixed(leaves[place], own, box)
        return tree_unflatten([dense if leaf is labels else leaf for leaf in leaves], structure)

    def _settle(self, own: float, height: int, width: int) -> tuple[float, _Box | None]:
        """From a draw of Beta to the labels' weight, and the box if there is one."""
        return own, None

    def _places_of_images(self, leaves: list[Any], labels: Tensor) -> list[int]:
        """Every `Image` and `Video`, or failing those the first plain tensor."""
        name, kinds = type(self).__name__, (_tv_tensors.Image, _tv_tensors.Video)
        for leaf in leaves:
            if isinstance(leaf, (_tv_tensors.TVTensor, Image.Image)) and not isinstance(
                leaf, kinds
            ):
                raise InvalidArgumentError(
                    f"{name} cannot mix a {type(leaf).__name__}. Pass tensors of images or videos; "
                    f"for masks, use exactaug.{name} with masks=."
                )
        plain = [at for at, leaf in enumerate(leaves) if isinstance(leaf, Tensor)]
        places = [at for at in plain if isinstance(leaves[at], kinds)]
        places = places or [at for at in plain if leaves[at] is not labels][:1]
        if not places:
            raise InvalidArgumentError(f"{name} found no images in its input. Pass a tensor.")
        first = leaves[places[0]]
        for images in (leaves[place] for place in places):
            rank = 5 if isinstance(images, _tv_tensors.Video) else 4
            if images.ndim != rank or _extent(images) != _extent(first):
                raise InvalidImageSizeError(
                    f"{name} got a batch of shape {tuple(images.shape)}. Pass images (B, C, H, W) "
                    "or a Video (B, T, C, H, W), all with the same B, H and W."
                )
            check_images(images)
        return places


class MixUp(_Mixing):
    """Blend each sample and its label with the one before it, by one λ ~ Beta(α, α).

    >>> batch = MixUp(num_classes=10)({"image": torch.rand(8, 3, 32, 32), "label": torch.arange(8)})
    >>> batch["label"].shape
    torch.Size([8, 10])
    """


class CutMix(_Mixing):
    """Paste one box into each sample from the one before it, and mix the labels by its area."""

    def _settle(self, own: float, height: int, width: int) -> tuple[float, _Box]:
        box, area = [], 1
        for length in (height, width):
            centre = int(torch.randint(length, (), device="cpu"))
            reach = int(math.sqrt(1 - own) * length / 2)
            box.append([max(centre - reach, 0), min(centre + reach, length)])
            area *= box[-1][1] - box[-1][0]
        return 1 - area / (height * width), box


def _default_labels(sample: Any) -> Any:
    if isinstance(sample, (tuple, list)) and len(sample) > 1:
        sample = sample[1]
    elif isinstance(sample, Tensor):
        return None
    if not isinstance(sample, Mapping):
        return sample
    keys = [key for key in sample if "label" in str(key).lower()]
    keys.sort(key=lambda key: str(key).lower() != "labels")
    return sample[keys[0]] if keys else None


def _extent(images: Tensor) -> tuple[int, ...]:
    return (*images.shape[:1], *images.shape[-2:])


def _for_batch(like: Tensor, own: float, box: _Box | None) -> MixDraw:
    count, device = len(like), like.device
    return (
        ordered_partners("roll", count, device),
        torch.full((count,), own, dtype=working_dtype(like.dtype), device=device),
        None if box is None else sent(torch.tensor(box, device="cpu"), device).expand(count, 2, 2),
    )


def _mixed(images: Tensor, own: float, box: _Box | None) -> Tensor:
    plain, mixer = unmarked(images), _BLEND if box is None else _CUT
    mix = Mix(tuple(plain.shape[1:]), mixer, *_for_batch(plain, own, box))
    return marked(run([mix], Batch(plain), plain.dtype).images, images)
