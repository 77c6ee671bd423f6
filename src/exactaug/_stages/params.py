"""A draw that is kept for a replay."""

from dataclasses import dataclass
from typing import Any

from torch import Tensor

from .._core.errors import DimensionMismatchError, InvalidArgumentError
from .._core.labels import map_tensors
from .._core.tensors import Shape
from .._ops.operation import Spec

_SHOWN = 4


@dataclass(frozen=True, repr=False, eq=False)
class Params:
    """One draw of a stage for one batch, from its `draw`. Pass it back as `params=`.

    It prints its first values, stage by stage.
    """

    _drawn: Any
    _outline: str
    _count: int
    _shape: Shape
    _drawn_for: list[Shape] | None = None
    _by_stage: list[tuple[str, Any]] | None = None
    # A list's draw is a seed, from which the values must come as they did when it was stored.
    _format: int = 3

    def __repr__(self) -> str:
        rows = self._by_stage or [("seed" if isinstance(self._drawn, int) else "all", self._drawn)]
        return "\n".join([self._title(), *[f"  {name}: {_brief(it)}" for name, it in rows]])

    def _title(self) -> str:
        return f"<a draw of {self._outline} for {self._count} samples of shape {self._shape}>"

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Format 2 had a choice of its own for `create_transform`.
        names = ["OneOf" if name == "Either" else name for name in state["_outline"].split()]
        vars(self).update({"_format": 2} | state, _outline=" ".join(names))


def _brief(drawn: Any) -> str:
    if isinstance(drawn, (tuple, list)):
        return ", ".join([_brief(each) for each in drawn if each is not None]) or "nothing"
    if not isinstance(drawn, Tensor):
        return "nothing" if drawn is None else str(drawn)
    values = drawn.detach().flatten()
    shown = [f"{value:.4g}" for value in values[:_SHOWN].tolist()] + ["…"] * (len(values) > _SHOWN)
    return f"[{', '.join(shown)}]" + f" of shape {tuple(drawn.shape)}" * (drawn.ndim > 1)


def check_fit(params: Any, outline: str, spec: Spec, is_for_list: bool) -> None:
    """A list of differing sizes has a seed for its draw."""
    if not isinstance(params, Params) or params._outline != outline:
        shown = params._title() if isinstance(params, Params) else repr(params)
        raise InvalidArgumentError(
            f"params is {shown}. Pass the result of this {outline.split()[0]}'s draw()."
        )
    given = (params._count, params._shape[1:], isinstance(params._drawn, int))
    if given != (spec.samples, spec.shape[1:], is_for_list):
        raise _misfit(params, spec)


def unpack(params: Params, spec: Spec, sides: list[Shape]) -> Any:
    """The draw, on the spec's device, if it was made for these `sides`."""
    if params._drawn_for and params._drawn_for != sides:
        raise _misfit(params, spec)
    return map_tensors(lambda tensor: tensor.to(spec.device), params._drawn)


def _misfit(params: Params, spec: Spec) -> DimensionMismatchError:
    return DimensionMismatchError(
        f"params is {params._title()} but images has shape {(spec.samples, *spec.shape)}, or a "
        "stage's size has changed since. Draw again for this batch."
    )
