"""Reading a pipeline from text. The text is parsed, never evaluated."""

import ast
import difflib
import inspect
import math
import operator
from collections.abc import Callable
from typing import Any

from .._core.checks import is_number
from .._core.distributions import Distribution
from .._core.errors import InvalidArgumentError, TooLargeError
from .._core.tensors import IMAGE_DTYPES
from .arguments import is_ours
from .base import Stage, parts
from .containers import Compose, StageLike, as_stage
from .custom import Custom
from .foreign.twins import TWINS

MAX_CHARACTERS = 100_000
Augmentation = StageLike | str | None
"""What a user may pass as a pipeline: a stage, a function, a pipeline's text, or None."""

_ONLY_IN_PYTHON = ("Function", "Parametric")
_BASES = ("Stage", "WarpStage", "BendStage", "ColourStage", "PixelStage")
_CONSTANTS = {str(dtype): dtype for dtype in IMAGE_DTYPES} | {"inf": math.inf, "nan": math.nan}
_SIGNS: dict[type, Callable[[Any], Any]] = {ast.USub: operator.neg, ast.UAdd: operator.pos}


def parse(text: str) -> Stage:
    """Build the pipeline that `text` writes out: one stage, or a `Compose` of several.

    It reads whatever `repr` gives, except your own functions. Your own subclasses of a stage are
    found by name, once they are defined.

    Args:
        text: Calls of stages with commas between them, as in Python. Their arguments may be plain
            values, distributions and other stages. The text is parsed, never evaluated.

    >>> ea.parse("Rotate(15), CutMix(alpha=0.5)")
    Compose([Rotate(15), CutMix(alpha=0.5)])
    """
    if not isinstance(text, str) or not text.strip():
        raise InvalidArgumentError(f"The pipeline's text is {text!r}. Pass text like 'Rotate(15)'.")
    if len(text) > MAX_CHARACTERS:
        raise TooLargeError(f"The pipeline's text is longer than {MAX_CHARACTERS:,} characters.")
    try:
        tree = ast.parse(f"[{text}\n]", mode="eval").body
        found = _read(tree)
    except (SyntaxError, RecursionError, MemoryError) as error:
        raise InvalidArgumentError(
            f"Cannot read the pipeline {text[:200]!r}. Check its brackets, and separate the stages "
            "by commas: 'Rotate(15), CutMix(alpha=1)'."
        ) from error
    stages = found[0] if len(found) == 1 and isinstance(found[0], list) else found
    for stage in stages:
        if not isinstance(stage, Stage):
            raise InvalidArgumentError(f"{stage!r} is not a stage. Pass stages like Rotate(15).")
    return as_stage(stages[0]) if len(stages) == 1 else Compose(stages)


def _read(node: ast.expr) -> Any:
    match node:
        case ast.Constant(value=value):
            return value
        case ast.List(elts=items):
            return [_read(item) for item in items]
        case ast.Tuple(elts=items):
            return tuple(_read(item) for item in items)
        case ast.Dict(keys=keys, values=values) if all(isinstance(k, ast.Constant) for k in keys):
            return {
                _read(key): _read(value) for key, value in zip(keys, values, strict=True) if key
            }
        case ast.UnaryOp(op=sign, operand=operand) if type(sign) in _SIGNS:
            return _SIGNS[type(sign)](_number(operand))
        case ast.BinOp(left=left, op=ast.Div(), right=right):
            divisor = _number(right)
            if divisor != 0:
                return _number(left) / divisor
        case ast.Call():
            return _build(node)
        case ast.Name() | ast.Attribute():
            name = ast.unparse(node)
            if name in _CONSTANTS:
                return _CONSTANTS[name]
            raise InvalidArgumentError(
                f"{name} stands alone in the pipeline. Give a stage its brackets, as in "
                "HorizontalFlip(), and a word its quotes, as in padding_mode='border'."
            )
    raise InvalidArgumentError(
        f"Cannot read {ast.unparse(node)[:200]!r} in a pipeline. Use stages, distributions and "
        "plain values."
    )


def _number(node: ast.expr) -> float:
    value = _read(node)
    if not is_number(value) or (abs(value) > 1e300 and value != math.inf):
        raise InvalidArgumentError(f"{ast.unparse(node)[:200]} is not a usable number.")
    return value


def _build(call: ast.Call) -> Any:
    name = ast.unparse(call.func).removeprefix("ea.").removeprefix("exactaug.")
    kinds = _kinds()
    if name not in kinds:
        raise InvalidArgumentError(f"Unknown stage {name[:200]!r}. {_advice(name, kinds)}")
    arguments = [_read(argument) for argument in call.args]
    keywords = {str(keyword.arg): _read(keyword.value) for keyword in call.keywords}
    signature = inspect.signature(kinds[name])
    try:
        signature.bind(*arguments, **keywords)
    except TypeError as error:
        is_range = len(arguments) == 2 and all(map(is_number, arguments)) and not keywords
        hint = f" A range has brackets of its own: {name}({tuple(arguments)})." if is_range else ""
        if "p" in keywords and "p" not in signature.parameters:
            hint = f" To apply it only sometimes, write Maybe({name}(...), {keywords['p']!r:.20})."
        raise InvalidArgumentError(
            f"Cannot build {ast.unparse(call)[:200]}: {error}. {name} takes "
            f"{_listed(signature) or 'no arguments'}.{hint}"
        ) from None
    return kinds[name](*arguments, **keywords)


def _listed(signature: inspect.Signature) -> str:
    """Those that must be named end in an equals sign."""
    parameters = signature.parameters.values()
    return ", ".join(each.name + "=" * (each.kind == each.KEYWORD_ONLY) for each in parameters)


def _kinds() -> dict[str, Callable[..., Any]]:
    """The public stages and distributions, and under other names the latest of the user's."""
    found = [Stage, Distribution]
    for kind in found:  # which grows, and so is a breadth-first search
        found += kind.__subclasses__()
    users = {kind.__name__: kind for kind in found if not is_ours(kind)}
    ours = [kind for kind in found if kind.__module__ == "exactaug"]
    kinds = users | {kind.__name__: kind for kind in (*ours, *TWINS)}
    return {name: kind for name, kind in kinds.items() if name not in _ONLY_IN_PYTHON + _BASES}


def _advice(name: str, kinds: dict[str, Any]) -> str:
    if name in _ONLY_IN_PYTHON:
        return "A stage with your own function can only be built in Python."
    if name in ("ToTensor", "ToTensorV2", "ToImage"):
        return "Leave it out: a pipeline gives tensors, and Normalize makes them floats."
    if name in _BASES:
        return "It is a base class. Define a subclass of it, and use that one's name."
    kinds = {known: kind for known, kind in kinds.items() if kind not in TWINS}
    lowered = {known.lower(): known for known in kinds}
    close = difflib.get_close_matches(name.lower().removeprefix("random"), lowered, 1)
    others = (
        f"Did you mean {lowered[close[0]]}?" if close else f"Use one of {', '.join(sorted(kinds))}."
    )
    return f"{others} If it is your own, define or import its class first."


def reads_back(stage: Stage) -> bool:
    """Whether its text builds the same stages again."""
    # A function's text is only its name, even where it is a stage with a `forward`.
    if any(isinstance(part, Custom) for part in parts(stage)):
        return False
    try:
        twin = parse(repr(stage))
    except ValueError:
        return False
    return repr(twin) == repr(stage) and _classes(twin) == _classes(stage)


def _classes(stage: Stage) -> list[tuple[str, str, bool]]:
    return [(type(p).__module__, type(p).__qualname__, p._is_intercepted()) for p in parts(stage)]
