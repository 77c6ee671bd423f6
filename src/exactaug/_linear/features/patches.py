"""Features that need no training: filters cut from the data, rectified and pooled."""

import math
from collections.abc import Callable, Mapping
from typing import Self

import torch
from torch import Tensor, nn

from ..._core.checks import integer
from ..._core.errors import DimensionMismatchError, InvalidArgumentError, InvalidImageSizeError
from ..._core.tensors import Shape, check_finite, check_images, to_working
from .maps import ImageMap, PatchMap, SignalMap

FILTER_SAMPLES = 256
"""Filters are cut from this many of the first images."""
MOST_VIEWS_IN_ALL = 200_000
"""Augmentation gains less the more images there are, so a large data set gets fewer views each."""

_RESPONSES_IN_CACHE, _RESPONSES_ON_A_GPU = 2**20, 2**26


class Patches(nn.Module):
    """A feature map for small images and signals, to pass as `features=`.

    It needs no pretrained weights and no gradient steps. The fit takes its filters from the first
    256 training samples, deterministically, and the model keeps them; this object stays as it is.
    Images (C, H, W) of more than 48×48 pixels are averaged down to that many. Signals are
    (C, 1, L), (C, L) or (L,). The values may be in any units.

    Args:
        filters: How many filters it learns. There are up to about 60 features for each, and the
            time goes with them.

    >>> images, labels = torch.rand(20, 3, 16, 16), torch.arange(20) % 2
    >>> model = ea.fit_linear("Rotate(10)", images, labels, ridge=0.1, features=ea.Patches())
    >>> model.weight.shape, model.views
    (torch.Size([2, 3824]), 16)
    >>> ea.Patches(filters=12).fitted(images)(images).shape
    torch.Size([20, 756])
    """

    shape: Tensor
    offset: Tensor
    scale: Tensor

    def __init__(self, *, filters: int = 64) -> None:
        super().__init__()
        self.filters = integer("filters", filters, 1)

    @property
    def has_filters(self) -> bool:
        return bool(self._buffers)

    @torch.no_grad()
    def fitted(self, images: Tensor) -> Self:
        """A copy with filters from these images, which maps a batch to features (B, D).

        Args:
            images: A batch, of which the first 256 samples are used.
        """
        check_images(images)
        check_finite("images", images[:FILTER_SAMPLES])
        shape = tuple(images.shape[1:])
        mapping = _map_for(shape, self.filters, {})
        samples = torch.cat([_small(part, mapping) for part in images[:FILTER_SAMPLES].split(8)])
        samples = samples.cpu().double()
        scale, offset = torch.std_mean(samples, (0, 2, 3), correction=0)
        # What varies by no more than rounding is constant.
        rounding = 8 * torch.finfo(to_working(images[:0]).dtype).eps * offset.abs()
        scale = torch.where(scale > rounding, scale, torch.where(offset == 0, 1, offset.abs()))
        with torch.autocast("cpu", enabled=False):
            state = mapping.learnt(_standardised(samples, offset, scale))
        state |= {"offset": offset, "scale": scale}
        state["shape"] = torch.tensor(shape, device="cpu")
        state["filter_count"] = torch.tensor(self.filters, device="cpu")
        return self.restored(state).to(images.device)

    @classmethod
    def restored(cls, tensors: Mapping[str, Tensor]) -> Self:
        """A fitted `Patches` from its state. Raises ValueError if the state is not one of its own.

        Args:
            tensors: The `state_dict()` of a fitted one.
        """
        _check_state(tensors)
        patches = cls(filters=int(tensors["filter_count"]))
        for name in sorted(tensors):
            patches.register_buffer(name, tensors[name].contiguous())
        return patches

    def forward(self, images: Tensor) -> Tensor:
        """Float32 features (B, D) on the images' device, with gradients to the images.

        Args:
            images: A batch whose samples have the shape that it was fitted on.
        """
        if not self.has_filters:
            raise InvalidArgumentError(
                "Patches has no filters yet. Pass it to fit_linear, or call fitted(images)."
            )
        check_images(images)
        if (shape := tuple(images.shape[1:])) != tuple(self.shape.tolist()):
            raise DimensionMismatchError(
                f"The images reach Patches with shape {shape}, but it was fitted on images of "
                f"shape {tuple(self.shape.tolist())}. Pass images of that shape."
            )
        state = {name: each.to(images.device, torch.float32) for name, each in self.named_buffers()}
        mapping = _map_for(shape, self.filters, state)
        at_once = _RESPONSES_IN_CACHE if images.is_cpu else _RESPONSES_ON_A_GPU
        with torch.autocast(images.device.type, enabled=False):
            parts = [
                mapping(_standardised(_small(part, mapping), self.offset, self.scale), state)
                for part in images.split(max(1, at_once // mapping.responses))
            ]
        return torch.cat(parts)

    def _traceable(self) -> tuple[Shape, tuple[int, int], Callable[[Tensor], Tensor]]:
        """The samples' shape as planes, the size that those are averaged down to, and the rest of
        `forward` with no checks and no loop."""
        shape = tuple(self.shape.tolist())
        state = {name: each.float() for name, each in self.named_buffers()}
        mapping, offset, scale = _map_for(shape, self.filters, state), self.offset, self.scale
        return (
            _as_planes(shape),
            mapping.size,
            lambda x: mapping(_standardised(x, offset, scale), state),
        )

    def extra_repr(self) -> str:
        return f"filters={self.filters}"


def _as_planes(shape: Shape) -> Shape:
    """(C, H, W), with a signal along W."""
    if len(shape) > 3:
        raise InvalidImageSizeError(
            f"Patches got samples of shape {shape}. Pass images (C, H, W), or signals (C, 1, L)."
        )
    if len(shape) == 3 and 1 not in shape[1:]:
        return shape
    channels = shape[0] if len(shape) > 1 else 1
    return channels, 1, math.prod(shape) // channels


def _map_for(shape: Shape, filters: int, state: Mapping[str, Tensor]) -> PatchMap:
    """`state` is empty for filters that are still to be learnt."""
    planes = _as_planes(shape)
    if planes[1] > 1:
        return ImageMap(planes, filters)
    floors = state.get("dilated_floor")
    keeps_repeats = floors is not None and floors.numel() == SignalMap.DILATIONS
    return SignalMap(planes, filters, keeps_repeats)


def _small(images: Tensor, mapping: PatchMap) -> Tensor:
    return mapping.shrunk(to_working(images).reshape(-1, *_as_planes(tuple(images.shape[1:]))))


def _standardised(samples: Tensor, offset: Tensor, scale: Tensor) -> Tensor:
    """In the samples' own precision, so that float64 data far from zero keeps its digits."""
    offset, scale = (each.to(samples)[:, None, None] for each in (offset, scale))
    return ((samples - offset) / scale).float()


def _check_state(tensors: Mapping[str, Tensor]) -> None:
    for name, axes in (("shape", 1), ("filter_count", 0)):
        found = tensors.get(name)
        if found is None or (found.dtype, found.ndim) != (torch.int64, axes) or (found < 1).any():
            raise ValueError(f"its patches have no valid {name}")
    shape = tuple(tensors["shape"].tolist())
    if not 1 <= len(shape) <= 3:
        raise ValueError("its patches have no valid shape")
    mapping = _map_for(shape, int(tensors["filter_count"]), tensors)
    expected = mapping.shapes() | dict.fromkeys(("offset", "scale"), (mapping.channels,))
    if tensors.keys() != {*expected, "shape", "filter_count"}:
        raise ValueError("its patches lack a tensor, or have one too many")
    for name, sides in expected.items():
        found = tensors[name]
        if found.shape != sides or not found.is_floating_point() or not found.isfinite().all():
            raise ValueError(f"its patches have no valid {name}")
        if name.endswith(("floor", "scale")) and (found <= 0).any():
            raise ValueError(f"its patches have a {name} that is not positive")
