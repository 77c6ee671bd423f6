"""The file of a saved model: safetensors, with a version and a JSON description as its metadata."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from torch import Tensor

from .._core.checks import is_integer, is_number
from .._core.errors import DimensionMismatchError, InvalidFileError
from .._core.files import write_atomically

FORMAT, VERSION = "exactaug.LinearModel", 2
_PATCHES = "patches."


class Record(NamedTuple):
    weight: Tensor
    bias: Tensor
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
    patches: dict[str, Tensor] | None = None
    columns: list[str] | None = None
    target: str | None = None
    value_range: list[float] | None = None
    is_classifier: bool | None = None
    views: int | None = None
    probability_factor: float | None = None


def write(path: str | os.PathLike[str], record: Record) -> None:
    from safetensors.torch import save

    if record.classes is not None and len(record.classes) != len(record.bias):
        raise DimensionMismatchError(
            f"classes has {len(record.classes)} names but the model has {len(record.bias)} outputs."
        )
    description = record._asdict()
    tensors = {name: description.pop(name) for name in ("weight", "bias")}
    tensors |= {_PATCHES + name: each for name, each in (description.pop("patches") or {}).items()}
    tensors = {name: each.cpu().contiguous() for name, each in tensors.items()}
    metadata = {"format": FORMAT, "format_version": str(VERSION), "model": json.dumps(description)}
    write_atomically(path, save(tensors, metadata))


def read(path: str | os.PathLike[str]) -> Record:
    from safetensors import safe_open

    if not os.path.isfile(path):
        raise InvalidFileError(f"There is no model file at {path}.")
    with reading(path), safe_open(os.fspath(path), "pt") as file:
        _check_format(path, metadata := file.metadata() or {})
        tensors = {name: file.get_tensor(name).clone() for name in list(file.keys())}
        if not all(each.isfinite().all() for each in tensors.values()):
            raise ValueError("it holds NaN or infinity")
        weight, bias = tensors.pop("weight"), tensors.pop("bias")
        patches = {name.removeprefix(_PATCHES): each for name, each in tensors.items()} or None
        record = Record(weight, bias, **json.loads(metadata["model"]), patches=patches)
        if not _is_sound(record):
            raise ValueError("its description does not fit its weights")
    return record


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
    except (SafetensorError, OSError, KeyError, TypeError, ValueError) as error:
        raise InvalidFileError(
            f"{path} is truncated, damaged or not a saved model ({error}). "
            "Pass a file written by LinearModel.save or exactaug fit."
        ) from error


def _check_format(path: str | os.PathLike[str], metadata: dict[str, str]) -> None:
    if metadata.get("format") != FORMAT:
        raise InvalidFileError(
            f"{path} is a safetensors file, but not a model saved by exactaug. "
            "Pass a file written by LinearModel.save or exactaug fit."
        )
    if (version := metadata["format_version"]) not in map(str, range(1, VERSION + 1)):
        raise InvalidFileError(
            f"{path} has format version {version[:20]}, newer than the version {VERSION} that this "
            "exactaug reads. Upgrade exactaug."
        )


def _is_sound(record: Record) -> bool:
    def list_of(values: Any, test: Any) -> bool:
        return values is None or (isinstance(values, list) and all(map(test, values)))

    factor = record.probability_factor
    return (
        record.weight.ndim == 2
        and record.bias.shape == record.weight.shape[:1]
        and is_number(record.ridge)
        and isinstance(record.augment, str)
        and isinstance(record.backbone, str | None)
        and list_of(record.input_shape, lambda side: is_integer(side) and side > 0)
        and list_of(record.classes, lambda name: isinstance(name, str))
        and list_of(record.columns, lambda name: isinstance(name, str))
        and isinstance(record.target, str | None)
        and list_of(ends := record.value_range, is_number)
        and (ends is None or (len(ends) == 2 and -1e300 < ends[0] < ends[1] < 1e300))
        and isinstance(record.is_classifier, bool | None)
        and isinstance(record.views, int | None)
        and (factor is None or (is_number(factor) and 0 < factor < 1e300))
        and (record.classes is None or len(record.classes) == len(record.bias))
    )
