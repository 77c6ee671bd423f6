"""What a model returns: a tensor, or a dict or tuple of them, some of which may be dense."""

import copy
from collections.abc import Callable, MutableMapping
from typing import Any

from torch import Tensor

from .._core.errors import DimensionMismatchError, InvalidArgumentError
from .._core.labels import map_tensors, tensors_in
from .._core.tensors import Shape
from .._ops.way_back import is_whole_fraction

_MAIN_KEYS = ("logits", "out")


def map_outputs(function: Callable[..., Any], outputs: Any, *others: Any) -> Any:
    """As `map_tensors`, but a dict keeps its class: Hugging Face's have attributes too."""
    mapped = map_tensors(function, outputs, *others)
    if not isinstance(outputs, MutableMapping) or type(outputs) is dict:
        return mapped
    like = copy.copy(outputs)
    for key, value in mapped.items():
        like[key] = value
    return like


def main_output(outputs: Any) -> Tensor:
    """That which a built-in loss takes."""
    tensors = tensors_in(outputs)
    if len(tensors) == 1:
        return tensors[0]
    for key in _MAIN_KEYS if isinstance(outputs, MutableMapping) else ():
        if isinstance(outputs.get(key), Tensor):
            return outputs[key]
    raise InvalidArgumentError(
        f'model returned {len(tensors)} tensors, and none under the key "logits" or "out". Wrap it '
        "so that it returns one."
    )


def is_dense(name: str, shape: Shape, sides: Shape, stated: bool | None, may_move: bool) -> bool:
    """Whether values of this `shape` for one image lie over a picture with these `sides`.

    Planes of other sides may or may not, so they are refused if the pipeline `may_move` pixels.
    """
    own = tuple(shape[-2:])
    if stated is False or len(shape) < 2 or len(sides) != 2 or (own == (1, 1) != tuple(sides)):
        return False
    if stated:
        return True
    # A lone plane may as well be a short table, such as four points. It must shrink evenly.
    is_even = own[0] * sides[1] == own[1] * sides[0] or sides[0] == 1
    if is_whole_fraction(own, sides) and (len(shape) > 2 or is_even):
        return True
    lacks_the_height = sides[0] == 1 and own[1] == sides[1]
    if may_move and (len(shape) > 2 or lacks_the_height):
        form = "Give it the shape (K, 1, L)" if lacks_the_height else "Pass dense=True"
        raise DimensionMismatchError(
            f"{name} has the shape {tuple(shape)} for an image of {sides[0]}×{sides[1]}, which is "
            f"no whole fraction of that. {form} if it lies over the image, or pass dense=False."
        )
    return False
