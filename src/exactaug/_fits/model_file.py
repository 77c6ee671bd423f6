"""The file of a saved model: safetensors, with a version and a JSON description as its metadata."""

import json
import os
from typing import Any, NamedTuple

from torch import Tensor

from .._arguments import is_integer, is_number
from .._errors import DimensionMismatchError, InvalidFileError
from .._files import write_atomically

FORMAT, VERSION = "exactaug.LinearModel", 1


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


def write(path: str | os.PathLike[str], record: Record) -> None:
    from safetensors.torch import save

    if record.classes is not None and len(record.classes) != len(record.bias):
        raise DimensionMismatchError(
            f"classes has {len(record.classes)} names but the model has {len(record.bias)} outputs."
        )
    description = record._asdict()
    tensors = {name: description.pop(name).cpu().contiguous() for name in ("weight", "bias")}
    metadata = {"format": FORMAT, "format_version": str(VERSION), "model": json.dumps(description)}
    write_atomically(path, save(tensors, metadata))


def read(path: str | os.PathLike[str]) -> Record:
    from safetensors import SafetensorError, safe_open

    if not os.path.isfile(path):
        raise InvalidFileError(f"There is no model file at {path}.")
    try:
        with safe_open(os.fspath(path), "pt") as file:
            metadata = file.metadata() or {}
            _check_format(path, metadata)
            tensors = {name: file.get_tensor(name).clone() for name in ("weight", "bias")}
        record = Record(**tensors, **json.loads(metadata["model"]))
        if not _is_sound(record):
            raise TypeError("its description does not fit its weights")
    except (SafetensorError, OSError, KeyError, TypeError, json.JSONDecodeError) as error:
        raise InvalidFileError(
            f"{path} is truncated, damaged or not a saved model ({error}). "
            "Pass a file written by LinearModel.save or exactaug fit."
        ) from error
    return record


def _check_format(path: str | os.PathLike[str], metadata: dict[str, str]) -> None:
    if metadata.get("format") != FORMAT:
        raise InvalidFileError(
            f"{path} is a safetensors file, but not a model saved by exactaug. "
            "Pass a file written by LinearModel.save or exactaug fit."
        )
    if (version := metadata["format_version"]) != str(VERSION):
        raise InvalidFileError(
            f"{path} has format version {version[:20]}, newer than the version {VERSION} that this "
            "exactaug reads. Upgrade exactaug."
        )


def _is_sound(record: Record) -> bool:
    def list_of(values: Any, test: Any) -> bool:
        return values is None or (isinstance(values, list) and all(map(test, values)))

    return (
        record.weight.ndim == 2
        and record.bias.shape == record.weight.shape[:1]
        and is_number(record.ridge)
        and isinstance(record.augment, str)
        and isinstance(record.backbone, str | None)
        and list_of(record.input_shape, lambda side: is_integer(side) and side > 0)
        and list_of(record.classes, lambda name: isinstance(name, str))
        and (record.classes is None or len(record.classes) == len(record.bias))
    )
