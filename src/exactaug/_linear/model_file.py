"""The file of a saved model: safetensors, with a version and a JSON description as its metadata."""

import json
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import UnionType
from typing import Any, NamedTuple, get_args

from torch import Tensor

from .._core.errors import InvalidFileError
from .._networks.backbone import LARGEST_SIZE

FORMAT, VERSION = "exactaug.LinearModel", 4
CORRECTION = "probability_correction"
_ADVICE = (
    "Pass a file written by LinearModel.save or exactaug fit. To diagnose a network of your own, "
    "call exactaug.fragility."
)


class Description(NamedTuple):
    """The annotations are checked when a file is read."""

    ridge: float
    cv_error: float | None
    baseline_cv_error: float | None
    input_shape: list[int] | None
    classes: list[str] | None
    augment: str
    augment_has_functions: bool
    backbone: str | None
    has_features: bool
    # Version 1 has none of these.
    columns: list[str] | None = None
    target: str | None = None
    value_range: list[float] | None = None
    is_classifier: bool | None = None
    views: int | None = None
    probability_factor: float | None = None
    # Version 2 has none of these.
    array_scale: float | None = None
    column_means: list[float] | None = None
    column_scales: list[float] | None = None
    backbone_fingerprint: str | None = None
    backbone_mean: list[float] | None = None
    backbone_std: list[float] | None = None
    backbone_size: int | None = None
    # Version 3 has neither of these.
    column_medians: list[float] | None = None
    keeps_pictures_whole: bool = False


def encoded(description: Description, tensors: dict[str, Tensor]) -> bytes:
    from safetensors.torch import save

    tensors = {name: each.detach().cpu().contiguous() for name, each in tensors.items()}
    text = json.dumps(description._asdict())
    metadata = {"format": FORMAT, "format_version": str(VERSION), "model": text}
    return save(tensors, metadata)


def read(path: str | os.PathLike[str]) -> tuple[Description, dict[str, Tensor]]:
    from safetensors import safe_open

    if not os.path.isfile(path):
        raise InvalidFileError(f"There is no model file at {path}.")
    with reading(path), safe_open(os.fspath(path), "pt") as file:
        _check_format(path, metadata := file.metadata() or {})
        tensors = {name: file.get_tensor(name).clone() for name in list(file.keys())}
        if not all(each.isfinite().all() for each in tensors.values()):
            raise ValueError("it holds NaN or infinity")
        description = Description(**json.loads(metadata["model"]))
        if not _is_sound(description, tensors["weight"], tensors["bias"]):
            raise ValueError("its description does not fit its weights")
        outputs, correction = len(tensors["bias"]), tensors.get(CORRECTION)
        if correction is not None and correction.shape not in {
            (1, outputs),
            (outputs + 1, outputs),
        }:
            raise ValueError("its calibration does not fit its weights")
    return description, tensors


def is_model(path: str | os.PathLike[str]) -> bool:
    """Whether the file says that it is one, of any version."""
    from safetensors import safe_open

    with suppress(InvalidFileError), reading(path), safe_open(os.fspath(path), "pt") as file:
        return (file.metadata() or {}).get("format") == FORMAT
    return False


@contextmanager
def reading(path: str | os.PathLike[str]) -> Iterator[None]:
    from safetensors import SafetensorError

    try:
        yield
    except InvalidFileError:
        raise
    except (SafetensorError, OSError, OverflowError, KeyError, TypeError, ValueError) as error:
        raise InvalidFileError(
            f"{path} is truncated, damaged or not a saved model ({error}). {_ADVICE}"
        ) from error


def _check_format(path: str | os.PathLike[str], metadata: dict[str, str]) -> None:
    if metadata.get("format") != FORMAT:
        raise InvalidFileError(
            f"{path} is a safetensors file, but not a model saved by exactaug. {_ADVICE}"
        )
    if (version := metadata["format_version"]) not in map(str, range(1, VERSION + 1)):
        raise InvalidFileError(
            f"{path} has format version {version[:20]}, newer than the version {VERSION} that this "
            "exactaug reads. Upgrade exactaug."
        )


def _is_sound(found: Description, weight: Tensor, bias: Tensor) -> bool:
    ends, factor = found.value_range, found.probability_factor
    return (
        all(map(_is_a, found, Description.__annotations__.values()))
        and weight.ndim == 2
        and bias.shape == weight.shape[:1]
        and all(side > 0 for side in found.input_shape or ())
        and (ends is None or (len(ends) == 2 and -1e300 < ends[0] < ends[1] < 1e300))
        and (factor is None or 0 < factor < 1e300)
        and (found.classes is None or len(found.classes) == len(bias))
        and (found.array_scale is None or 0 < found.array_scale < 1e300)
        and _can_standardise(found.column_means, found.column_scales)
        and _has_a_value_for_each_column(found)
        and _can_standardise(found.backbone_mean, found.backbone_std)
        and (found.backbone_size is None or 0 < found.backbone_size <= LARGEST_SIZE)
        and (found.backbone_fingerprint is None) == (found.backbone_mean is None)
    )


def _has_a_value_for_each_column(found: Description) -> bool:
    medians = found.column_medians
    if medians is None:
        return True
    return len(medians) == len(found.columns or ()) and all(map(math.isfinite, medians))


def _can_standardise(means: list[float] | None, scales: list[float] | None) -> bool:
    if means is None or scales is None:
        return means is scales
    are_finite = all(map(math.isfinite, means + scales))
    return are_finite and len(means) == len(scales) and min(scales, default=0) > 0


def _is_a(value: Any, kind: Any) -> bool:
    if isinstance(kind, UnionType):
        return any(_is_a(value, each) for each in get_args(kind))
    if items := get_args(kind):
        return isinstance(value, list) and all(_is_a(each, *items) for each in value)
    return type(value) in ((int, float) if kind is float else (kind,))
