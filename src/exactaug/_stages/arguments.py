"""A module that is its arguments: how they are declared, assigned, learnt, printed and pickled."""

import inspect
import math
import re
from dataclasses import KW_ONLY
from inspect import Parameter, Signature
from typing import Any, ClassVar, NamedTuple, TypeVar, dataclass_transform

from torch import Tensor, nn
from torch.distributions import Distribution as TorchDistribution

from .._core.checks import plain
from .._core.distributions import Choice, Distribution, LogUniform, Normal, frozen, learnt_tensors
from .._core.errors import InvalidArgumentError
from .._ops.workers import Followed


class Strength(NamedTuple):
    """At `neutral` it does nothing, and it makes no sense farther than `reach` from there. One
    `in_pixels` goes with the image's size. `has_gradient` says that it may be a learnt tensor.
    Left as None, it takes the value of the argument `defaults_to`."""

    neutral: float = 0
    reach: float = math.inf
    in_pixels: bool = False
    has_gradient: bool = True
    is_chance: bool = False
    defaults_to: str | None = None

    def of(self, value: Any) -> float:
        """How far a number, a pair or a distribution goes from neutral."""
        if isinstance(value, TorchDistribution):  # which cannot be scaled
            return 0
        if isinstance(value, Normal):
            return abs(value.mean - self.neutral) + 2 * value.std
        ends = value._bounds() if isinstance(value, Distribution) else value
        return (
            max(abs(end - self.neutral) for end in ends) if isinstance(ends, tuple) else ends or 0
        )

    def scaled(self, value: Any, factor: float, digits: int = 17) -> Any:
        """The same kind of value, `factor` times as far from neutral."""

        def rounded(number: float) -> float:
            short = float(f"{number:.{digits}g}")
            return int(short) if short.is_integer() else short

        def moved(end: float) -> float:
            return round(self.neutral + rounded((end - self.neutral) * factor), 12)

        if isinstance(value, Normal):
            return Normal(moved(value.mean), rounded(value.std * factor))
        if isinstance(value, Choice):
            return Choice([moved(each) for each in value.values], value.weights)
        if isinstance(value, LogUniform) and self.neutral:
            return LogUniform(*(float(f"{end**factor:.{digits + 1}g}") for end in value._bounds()))
        ends = value._bounds() if isinstance(value, Distribution) else value
        return tuple(map(moved, ends)) if isinstance(ends, tuple) else rounded(value * factor)


CHANCE = Strength(reach=1, is_chance=True)
FACTOR = Strength(neutral=1, reach=0.9)
PIXELS = Strength(in_pixels=True)
SLOPE = Strength(reach=0.8)
DEGREES = Strength(reach=180)


_Kind = TypeVar("_Kind", bound=type)
# What pickles of formats 1 and 2 hold beside the arguments, and `_configure` does not set again.
# A user's subclass may have the plainer names for attributes of its own.
_OBSOLETE, _OBSOLETE_IN_OURS = ("_format", "_parameter_laws"), ("_law", "_frames", "_chances")

_OWN = ("_derived", "_kept_steps", "_identity")


class Configurable(Followed, nn.Module):
    """Keeps its constructor's arguments as attributes, and reads them in `_configure`. That runs
    again whenever one is assigned, so a strength can follow a schedule. `_kept_steps` is
    emptied by any assignment."""

    _strengths: ClassVar[dict[str, Strength]] = {}
    _kept_steps: dict[Any, Any]

    def __init__(self, **arguments: Any) -> None:
        super().__init__()
        self._enrol()
        for name, value in arguments.items():
            self._set_argument(name, value)
        self._argument_names = tuple(arguments)
        self._reconfigure()

    def _configure(self) -> None:
        """Check the arguments, and derive from them what the stage works with."""

    def _may_learn(self, argument: str) -> bool:
        return argument in self._strengths and self._strengths[argument].has_gradient

    def _named(self, argument: str) -> str:
        return f"{type(self).__name__}'s {argument}"

    def _text_of(self, argument: str) -> str:
        return repr(frozen(getattr(self, argument)))

    def __repr__(self) -> str:
        parameters, shown = inspect.signature(type(self).__init__).parameters, []
        for name in self._argument_names:
            default = parameters[name].default if name in parameters else None
            if default is Parameter.empty:
                shown.append(self._text_of(name))
            elif frozen(getattr(self, name)) != default:
                shown.append(f"{name}={self._text_of(name)}")
        return f"{type(self).__name__}({', '.join(shown)})"

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in vars(self).get("_argument_names", ()):
            super().__setattr__(name, value)
            vars(self)["_kept_steps"] = {}
            return
        before = getattr(self, name)
        try:
            self._set_argument(name, value)
            self._reconfigure()
        except ValueError:
            self._set_argument(name, before)
            self._reconfigure()
            raise
        self._announce(name, value)

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__().items()
        return {name: v for name, v in state if name not in self._derived} | self._for_a_child()

    def __setstate__(self, state: dict[str, Any]) -> None:
        obsolete = _OBSOLETE + _OBSOLETE_IN_OURS * is_ours(type(self))
        super().__setstate__({name: v for name, v in state.items() if name not in obsolete})
        self._enrol(state.get("_identity"))
        vars(self).update({n: v for n, v in self._parameters.items() if n in self._argument_names})
        ours = next(each for each in type(self).__mro__ if is_ours(each))
        for name, each in inspect.signature(ours).parameters.items():
            if name not in self._argument_names and each.default is not each.empty:  # it is newer
                self._set_argument(name, each.default)
                self._argument_names += (name,)
        self._reconfigure()

    def _reconfigure(self) -> None:
        """Whatever that sets is derived, and so stays out of pickles."""
        before = dict(vars(self))
        self._configure()
        changed = {name for name, v in vars(self).items() if before.get(name, before) is not v}
        self._derived: set[str] = {*before.get("_derived", _OWN), *changed}

    def _set_argument(self, name: str, value: Any) -> None:
        """A `Parameter` inside a pair or a distribution is registered too, as name_0 and so on."""
        tensors = learnt_tensors(value := plain(value))
        if tensors and not self._may_learn(name):
            raise InvalidArgumentError(
                f"{self._named(name)} can take no gradient. Pass a plain number, or detach it."
            )
        for old in [each for each in self._parameters if re.fullmatch(rf"{name}(_\d+)?", each)]:
            del self._parameters[old]
        if isinstance(value, nn.Parameter):  # in both places, or the class's default would hide it
            self._parameters[name] = vars(self)[name] = value
        else:
            super().__setattr__(name, value)
        for place, tensor in enumerate(tensors):
            if tensor is not value and isinstance(tensor, nn.Parameter):
                self.register_parameter(f"{name}_{place}", tensor)


@dataclass_transform(eq_default=False)
def declared(kind: _Kind) -> _Kind:
    """Make the constructor from the annotated public attributes, as `dataclass` does.

    A real dataclass would be taken apart by whatever walks a user's configuration.
    """
    inherited, own = getattr(kind, "_declared", {}), {}
    how: Any = Parameter.POSITIONAL_OR_KEYWORD
    for name, annotation in inspect.get_annotations(kind).items():
        if annotation is KW_ONLY:
            how = Parameter.KEYWORD_ONLY
        elif not name.startswith("_"):
            default = vars(kind).get(name, Parameter.empty)
            own[name] = Parameter(name, how, default=default, annotation=annotation)
    fields = inherited | own
    # Positional ones first, and among the keywords the class's own before those that it inherits.
    order = sorted(
        fields.values(), key=lambda p: (p.kind == p.KEYWORD_ONLY) * (2 - (p.name in own))
    )
    signature = Signature(order)

    def __init__(self: Configurable, *arguments: Any, **keywords: Any) -> None:
        try:
            bound = signature.bind(*arguments, **keywords)
        except TypeError as error:
            raise TypeError(f"{kind.__name__}(): {error}") from None
        bound.apply_defaults()
        Configurable.__init__(self, **bound.arguments)

    own_self = Parameter("self", Parameter.POSITIONAL_ONLY)
    vars(__init__)["__signature__"] = Signature([own_self, *order])
    kind._declared, kind.__init__ = fields, __init__  # type: ignore[attr-defined, misc]
    return kind


def is_ours(kind: type) -> bool:
    return kind.__module__.partition(".")[0] == "exactaug"


def learnt(module: Configurable) -> list[Tensor]:
    return learnt_tensors(tuple([getattr(module, name) for name in module._argument_names]))


def freeze(module: Configurable) -> None:
    """Put the present values in the place of learnt ones."""
    for name in module._argument_names:
        if learnt_tensors(getattr(module, name)):
            module._set_argument(name, frozen(getattr(module, name)))
    module._reconfigure()
