"""A draw that is kept for a replay."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar

from torch import Tensor

from .._core.errors import DimensionMismatchError, InvalidArgumentError
from .._core.labels import map_tensors
from .._core.scale import Scale
from .._core.tensors import Shape
from .._ops.operation import Program, Spec

_SHOWN = 4
FORMAT = 4


@dataclass(frozen=True, repr=False, eq=False)
class Params:
    """One draw of a stage for one batch, from its `draw`. Pass it back as `params=`.

    It prints its first values, stage by stage.
    """

    _drawn: Any
    """Tensors with a row for each sample, nested as the stages are."""
    _outline: str
    _count: int
    _shape: Shape
    _drawn_for: list[Shape] | None = None
    """The sides that a replay must have: each image's if those differ, and then each step's."""
    _by_stage: list[tuple[str, Any]] | None = None
    _format: int = FORMAT
    _mode: bool | None = None
    """The mode that all the stages were in. It decides where the sizes differ, and so what the
    drawn values mean."""
    _is_for_list: bool = False
    """Whether the images differed in size."""
    _scale: Scale | None = None
    """For the call of a stage with hooks: the scale of the working values that it is given."""
    _notes: dict[str, Any] = field(default_factory=dict)
    """What `invert` needs to know of the call that it was drawn for, or last replayed in."""
    _upgrade: ClassVar[Callable[..., Program | None]]
    """Makes the program of a draw of an earlier format, or None if today's steps read that draw.
    It knows the catalogue, so `_pickles` sets it."""

    def __repr__(self) -> str:
        rows = self._by_stage or [("seed" if isinstance(self._drawn, int) else "all", self._drawn)]
        return "\n".join([self._title(), *[f"  {name}: {_brief(it)}" for name, it in rows]])

    @property
    def _sides(self) -> list[Shape] | None:
        """Each image's, if they formed no batch."""
        return (self._drawn_for or [])[: self._count] if self._is_for_list else None

    def _title(self) -> str:
        return f"<a draw of {self._outline} for {self._count} samples of shape {self._shape}>"

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Format 2 had a choice of its own for `create_transform`.
        names = ["OneOf" if name == "Either" else name for name in state["_outline"].split()]
        defaults = {"_format": 2, "_is_for_list": isinstance(state["_drawn"], int), "_notes": {}}
        vars(self).update(defaults | state, _outline=" ".join(names))


def _brief(drawn: Any) -> str:
    if isinstance(drawn, (tuple, list)):
        return ", ".join([_brief(each) for each in drawn if each is not None]) or "nothing"
    if not isinstance(drawn, Tensor):
        return "nothing" if drawn is None else str(drawn)
    values = drawn.detach().flatten()
    shown = [f"{value:.4g}" for value in values[:_SHOWN].tolist()]
    if len(values) > _SHOWN:
        shown.append("…")
    shape = f" of shape {tuple(drawn.shape)}" if drawn.ndim > 1 else ""
    return f"[{', '.join(shown)}]{shape}"


def check_outline(params: object, outline: str) -> None:
    """Refuse what is no draw of these stages."""
    if not isinstance(params, Params) or params._outline != outline:
        shown = params._title() if isinstance(params, Params) else repr(params)
        raise InvalidArgumentError(
            f"params is {shown}. Pass the result of this {outline.split()[0]}'s draw()."
        )


def check_fit(params: Params, outline: str, spec: Spec, is_for_list: bool) -> None:
    """Refuse what is no draw of these stages for such a batch."""
    check_outline(params, outline)
    made_for = (params._count, params._shape[1:], params._is_for_list)
    if made_for != (spec.samples, spec.shape[1:], is_for_list):
        raise misfit(params, spec)


def unpack(params: Params, spec: Spec, sides: list[Shape] | None) -> Any:
    """The draw, on the spec's device, if it was made for these `sides`."""
    if params._drawn_for and sides is not None and params._drawn_for != sides:
        raise misfit(params, spec)
    return map_tensors(lambda tensor: tensor.to(spec.device), params._drawn)


def misfit(params: Params, spec: Spec) -> DimensionMismatchError:
    return DimensionMismatchError(
        f"params is {params._title()} but images has shape {(spec.samples, *spec.shape)}, or a "
        "stage's size has changed since. Draw again for this batch."
    )
