"""What a batch of images is, and how its dtype and layout are read and restored."""

from collections.abc import Callable, Sequence
from functools import lru_cache, reduce, wraps
from types import SimpleNamespace
from typing import Any, ParamSpec, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.compiler import is_compiling

from .errors import EmptyInputError, InvalidArgumentError, InvalidImageSizeError
from .modes import true_float32

Shape = tuple[int, ...]
"""The shape of one sample: (C, H, W) for an image."""

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")

LIMITS = {torch.uint8: (0, 255), torch.uint16: (0, 65535), torch.int16: (-32768, 32767)}
"""The integer dtypes of images, with the least and the greatest number that each holds."""
IMAGE_DTYPES = (*LIMITS, torch.float16, torch.bfloat16, torch.float32, torch.float64)
PLAIN_DTYPES = ("bool", "uint8", "int8", "int16", "int32", "int64", "float32", "float64")
"""Those that NumPy and torch both have, and that torch can work with."""
_WHITES = {torch.uint8: 255, torch.uint16: 65535}
CPU = torch.device("cpu")


def check_images(images: Any, name: str = "images") -> None:
    if not isinstance(images, Tensor):
        raise InvalidArgumentError(
            f"{name} is of type {type(images).__name__}. Pass a torch.Tensor, batch first."
        )
    if images.ndim < 2:
        raise InvalidImageSizeError(
            f"{name} has shape {tuple(images.shape)}. Pass a batch such as (B, C, H, W)."
        )
    if images.shape[0] == 0:
        raise EmptyInputError(f"{name} is an empty batch. Pass at least one sample.")
    if images.numel() == 0:
        raise InvalidImageSizeError(
            f"{name} has shape {tuple(images.shape)}, with a side of zero. "
            "Every side must be at least 1."
        )
    if images.dtype not in IMAGE_DTYPES:
        raise InvalidArgumentError(
            f"{name} has dtype {images.dtype}. Pass uint8, uint16, int16 or floating point."
        )


def as_images(images: Any) -> Any:
    if not isinstance(images, np.ndarray) or images.dtype.kind not in "fiub":
        return images
    native = np.require(images, images.dtype.newbyteorder("="), "C")
    if native.flags.writeable and min(native.strides, default=0) >= 0:
        return torch.from_numpy(native)
    # torch warns of a read-only array, though it is only read. A copy could be a whole data set.
    interface = {**native.__array_interface__, "data": (native.ctypes.data, False), "strides": None}
    return torch.from_numpy(
        np.asarray(SimpleNamespace(__array_interface__=interface, owner=native))
    )


def check_finite(name: str, values: Tensor, start: int = 0) -> None:
    if not values.is_floating_point() or all(end.isfinite() for end in values.detach().aminmax()):
        return
    row = int((~values.isfinite()).reshape(len(values), -1).any(1).nonzero()[0])
    raise InvalidArgumentError(
        f"{name}[{start + row}] holds NaN or infinity. Remove or fill such samples."
    )


def working_dtype(dtype: torch.dtype) -> torch.dtype:
    return torch.float64 if dtype == torch.float64 else torch.float32


def white_of(dtype: torch.dtype) -> int:
    """The stored number that stands for a working value of 1. int16 is taken as it is."""
    return _WHITES.get(dtype, 1)


def convert(images: Tensor, dtype: torch.dtype) -> Tensor:
    """The same working values in `dtype`. Integers are rounded and saturate, and NaN becomes 0."""
    if images.dtype == dtype:
        return images
    if images.dtype in _WHITES:
        images = images.to(working_dtype(dtype)).div_(white_of(images.dtype))
    if dtype not in LIMITS:
        return images.to(dtype)
    stored = images.to(working_dtype(images.dtype)) * white_of(dtype)
    return stored.nan_to_num_(0).round_().clamp_(*LIMITS[dtype]).to(dtype)


def common_dtype(dtypes: Sequence[torch.dtype]) -> torch.dtype:
    """One that holds the working values of them all."""
    floats = [dtype for dtype in dtypes if dtype.is_floating_point]
    if dtypes.count(dtypes[0]) == len(dtypes):
        return dtypes[0]
    return reduce(torch.promote_types, floats) if floats else torch.float32


def picked(values: Tensor, rows: Any) -> Tensor:
    """`values[rows]`, which torch 2.6 cannot do for uint16."""
    if values.dtype == torch.uint16:
        return values.view(torch.int16)[rows].view(torch.uint16)
    return values[rows]


def movable(images: Tensor) -> Tensor:
    """torch can hardly index or select uint16, so that goes as floats, which hold it exactly."""
    return to_working(images) if images.dtype == torch.uint16 else images


def to_working(images: Tensor) -> Tensor:
    return convert(images, working_dtype(images.dtype))


def to_grey(images: Tensor) -> Tensor:
    """The luma of RGB images, as one channel in their dtype."""
    colour = to_working(images)
    luma = colour * constant((0.299, 0.587, 0.114), colour)[:, None, None]
    return convert(luma.sum(1, keepdim=True), images.dtype)


def memory_format(images: Tensor) -> torch.memory_format:
    """Channels last where the channels vary fastest in memory, also in a slice of such a batch."""
    if images.is_contiguous() or images.ndim not in (4, 5) or images.shape[1] == 1:
        return torch.contiguous_format
    if images.is_contiguous(memory_format=torch.channels_last):
        return torch.channels_last
    _, of_channels, *strides = images.stride()
    for stride, side in zip(strides, images.shape[2:], strict=True):
        if side > 1 and not 0 < of_channels < stride:
            return torch.contiguous_format
    return torch.channels_last if images.ndim == 4 else torch.channels_last_3d


def is_marked(tensor: Any) -> bool:
    """Whether it has one of torchvision's types, such as `Image` or `Mask`."""
    return type(tensor) is not Tensor and hasattr(tensor, "_wrap_output")


def unmarked(tensor: Tensor) -> Tensor:
    return tensor.as_subclass(Tensor) if is_marked(tensor) else tensor


def marked(tensor: Tensor, like: Any) -> Tensor:
    return tensor.as_subclass(type(like)) if is_marked(like) else tensor


def hand_back(result: Tensor, given: Tensor, dtype: torch.dtype, may_alias: bool = False) -> Tensor:
    """`result` in `dtype`, in the memory format and the type of `given`, and not in its memory."""
    if is_marked(given):
        plain = unmarked(given)
        is_same = result.is_set_to(plain) and result.dtype == plain.dtype
        return marked(hand_back(plain if is_same else result, plain, dtype, may_alias), given)
    if result is not given and result.dtype == dtype and given.is_contiguous():
        return result.contiguous()
    layout = memory_format(given) if result.ndim == given.ndim else torch.contiguous_format
    result = convert(result, dtype)
    if result is given:
        return result if may_alias else result.clone(memory_format=layout)
    return result.contiguous(memory_format=layout)


def is_recording() -> bool:
    """Under `torch.compile` or a trace, nothing may be kept, read back or given to a kernel."""
    return is_compiling() or torch._C._is_tracing()


def is_transformed() -> bool:
    """Whether the work is being recorded, or runs under `vmap` or its like."""
    return is_recording() or torch._C._are_functorch_transforms_active()


def may_branch_on(values: Tensor) -> bool:
    """Whether Python may look at them. That would stall an accelerator, and break a trace."""
    return values.is_cpu and not is_transformed()


def may_hold_nan(values: Tensor) -> bool:
    """Or an infinity. Where nobody may look, they may."""
    if not values.is_floating_point():
        return False
    return not may_branch_on(values) or not values.detach().sum().isfinite()


def is_apples(device: torch.device) -> bool:
    """Apple's GPUs have no float64."""
    return device != CPU and device.type == "mps"  # a device's type is slow to read


def table_dtype(device: torch.device) -> torch.dtype:
    return torch.float32 if is_apples(device) else torch.float64


def sent(table: Tensor, device: torch.device) -> Tensor:
    """A small table on `device`, without waiting for the work there, and in float32 on Apple's."""
    table = table.float() if is_apples(device) and table.dtype == torch.float64 else table
    if table.is_cpu and device.type == "cuda":
        return table.contiguous().pin_memory().to(device, non_blocking=True)
    return table.to(device)


def channel_means(images: Tensor) -> Tensor:
    """(B, C), with NaN left out. A channel that has nothing else has the mean 0."""
    if images.is_floating_point():
        dtype = working_dtype(images.dtype)
        if may_branch_on(images):
            means = images.mean((2, 3), dtype=dtype)
            if not means.isnan().any():
                return means
        return images.nansum((2, 3), dtype=dtype) / (~images.isnan()).sum((2, 3)).clamp(min=1)
    # A few images at a time, so that bytes never become a whole batch of floats.
    step = max(1, (2**18 if images.is_cpu else 2**24) * len(images) // images.numel())
    return torch.cat([to_working(part).mean((2, 3)) for part in images.split(step)])


def per_sample(values: Tensor, like: Tensor) -> Tensor:
    """A (B,) tensor shaped to broadcast against the batch `like`."""
    return values.reshape(-1, *[1] * (like.ndim - 1))


def choose(chosen: Tensor, new: Tensor, old: Tensor | float) -> Tensor:
    """`new` for the samples that are `chosen` (B,), and `old` for the others."""
    return torch.where(per_sample(chosen.to(new.device), new), new, old)


def constant(values: Any, like: Tensor, count: int | None = None) -> Tensor:
    """A number or a tuple in the dtype and on the device of `like`, or `count` rows of it."""
    return kept_constant(values, like.dtype, like.device, count)


def rows_of(values: Any, like: Tensor) -> Tensor:
    """A row of `values` for each sample of `like`. A lone sample's are not worth keeping."""
    if like.is_cpu and like.dtype == torch.float64 and not is_recording() and like.shape[0] == 1:
        return torch.from_numpy(np.array([values], np.float64))
    return constant(values, like, like.shape[0])


def kept_constant(
    values: Any, dtype: torch.dtype, device: torch.device, count: int | None
) -> Tensor:
    """Not to be changed. Making it on each call would cost more than the work that it is for, and
    would stall an accelerator."""
    if is_recording():
        return _rows(values, dtype, device, count)
    return _kept_rows(values, dtype, device, count)


def _rows(values: Any, dtype: torch.dtype, device: torch.device, count: int | None) -> Tensor:
    row = torch.tensor(values, dtype=dtype, device=device)
    return row if count is None else row.expand(count, *row.shape)


@lru_cache(maxsize=4096)
def _kept_rows(values: Any, dtype: torch.dtype, device: torch.device, count: int | None) -> Tensor:
    with torch.inference_mode(False):
        return _rows(values, dtype, device, count)


def on_host(tensor: Tensor) -> Tensor:
    """For work that needs float64."""
    return tensor.cpu() if is_apples(tensor.device) else tensor


def full_precision(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Run `function` with autocast and TF32 off."""

    @wraps(function)
    def precisely(*arguments: _Arguments.args, **keywords: _Arguments.kwargs) -> _Result:
        with (
            torch.autocast("cpu", enabled=False),
            torch.autocast("cuda", enabled=False),
            true_float32(),
        ):
            return function(*arguments, **keywords)

    return precisely


Pixels = Tensor | np.ndarray
"""One image: a tensor (C, H, W), or an array (H, W, C)."""


def dtype_of(pixels: Pixels) -> torch.dtype:
    if isinstance(pixels, Tensor):
        return pixels.dtype
    return torch.uint8 if pixels.dtype == np.uint8 else as_planes(pixels).dtype


def as_planes(pixels: Pixels) -> Tensor:
    if not isinstance(pixels, np.ndarray):
        return pixels
    if pixels.flags.writeable and pixels.flags.c_contiguous:
        return torch.from_numpy(pixels.transpose(2, 0, 1))
    return as_images(pixels).permute(2, 0, 1)


class Unstacked(list[Tensor]):
    """The samples of one batch, which may differ in size. Any other list among a call's results
    holds several batches."""
