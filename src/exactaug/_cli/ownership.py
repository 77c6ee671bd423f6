"""Which files the command may replace: those that an option names, and those that it wrote."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from .._core.errors import InvalidArgumentError, InvalidFileError
from .._core.files import check_writable
from .._linear import model_file

_HEAD_BYTES = 2**16
_PAGE = re.compile(
    rb"<!doctype html>\n.*?img-src data:; style-src 'unsafe-inline'\">\n"
    rb"<title>(Augmentation report:|The augmentation for) ",
    re.DOTALL,
)
_PREDICTIONS = re.compile(
    rb"(index|file),(label,score,probability,runner_up|value|\"?value_[^\r]*)"
    rb"(,true_label)?(,id)?(,unfamiliar)?\r\n"
)
# Protocol buffers: the format's version, and then the name of the producer.
_GRAPH = re.compile(rb"\x08.\x12\x08exactaug", re.DOTALL)


class Output(NamedTuple):
    """A file that `option` names, and that is `default` otherwise."""

    option: str
    default: str
    is_ours: Callable[[Path], bool]

    def at(self, given: Path | None) -> Path:
        path = given or Path(self.default)
        if not given and path.is_file() and not self.is_ours(path):
            raise InvalidFileError(
                f"{path} exists, and exactaug did not write it. Pass {self.option} with another "
                f"name, or {self.option} {path} to replace it."
            )
        return path


def _begins_like(pattern: re.Pattern[bytes]) -> Callable[[Path], bool]:
    def test(path: Path) -> bool:
        with path.open("rb") as file:
            return bool(pattern.match(file.read(_HEAD_BYTES)))

    return test


MODEL = Output("--out", "model.safetensors", model_file.is_model)
PAGE = Output("--out", "report.html", _begins_like(_PAGE))
PREDICTIONS = Output("--out", "predictions.csv", _begins_like(_PREDICTIONS))
GRAPH = Output("--out", "model.onnx", _begins_like(_GRAPH))


def check_outputs(outputs: list[Path | None], inputs: list[Path | None]) -> None:
    taken = {path.resolve() for path in inputs if path}
    for path in filter(None, outputs):
        if (target := check_writable(path)) in taken:
            raise InvalidArgumentError(
                f"Writing {path} would replace another of this command's files."
            )
        taken.add(target)
