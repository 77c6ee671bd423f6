"""The arguments of a stage: how they are declared, assigned, learnt, printed and pickled.

A stage keeps each argument of its constructor as an attribute of the same name. Everything else
that it works with is derived from those, and is derived again whenever one of them changes.
"""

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
from .watched import WatchedList


class Strength(NamedTuple):
    """At `neutral` it does nothing, and it makes no sense farther than `max_strength` from there.
    One `in_pixels` goes with the image's size. `has_gradient` says that it may be a learnt tensor.
    Left as None, it takes the value of the argument `defaults_to`."""

    neutral: float = 0
    max_strength: float = math.inf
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


CHANCE = Strength(max_strength=1, is_chance=True)
FACTOR = Strength(neutral=1, max_strength=0.9)
PIXELS = Strength(in_pixels=True)
SLOPE = Strength(max_strength=0.8)
DEGREES = Strength(max_strength=180)


_Class = TypeVar("_Class", bound=type)

# Attributes that pickles of formats 1 and 2 hold, and that nothing reads.
_OBSOLETE = ("_format", "_parameter_laws")
# These are dropped only from our own classes, since a user's subclass may have the same names.
_OBSOLETE_IN_OURS = ("_law", "_frames", "_chances")
_NEVER_PICKLED = ("_derived", "_kept_steps", "_identity")


class Configurable(Followed, nn.Module):
    """A module that keeps its constructor's arguments as attributes.

    A subclass passes them to `__init__` by name, and reads them in `_configure`. That runs again
    whenever an argument is assigned, so a strength can follow a schedule. An assignment that
    `_configure` refuses is undone, and any other is sent to the running `DataLoader` workers.
    """

    _strengths: ClassVar[dict[str, Strength]] = {}
    """The arguments that say how strong the stage is, and so can be tuned or learnt."""
    _optional_arguments: ClassVar[tuple[str, ...]] = ()
    """Class attributes that count as arguments once they are assigned."""
    _argument_names: tuple[str, ...]
    _derived: set[str]
    """The attributes that `_configure` has set. They stay out of pickles."""
    _kept_steps: dict[Any, Any]
    """A cache for the subclass. Assigning any attribute empties it."""

    def __init__(self, **arguments: Any) -> None:
        super().__init__()
        self._enrol()
        for name, value in arguments.items():
            self._set_argument(name, value)
        self._argument_names = tuple(arguments)
        self._reconfigure()

    # What a subclass may override.

    def _configure(self) -> None:
        """Check the arguments, and derive from them what the stage works with."""

    def _may_learn(self, argument: str) -> bool:
        """Whether the argument may be a tensor that takes a gradient."""
        return argument in self._strengths and self._strengths[argument].has_gradient

    def _text_of(self, argument: str) -> str:
        """The argument's value, as the stage's `repr` shows it."""
        return repr(frozen(getattr(self, argument)))

    # Printing.

    def _named(self, argument: str) -> str:
        """How an error refers to the argument."""
        return f"{type(self).__name__}'s {argument}"

    def __repr__(self) -> str:
        """The constructor's call, without the arguments that are at their defaults."""
        parameters = inspect.signature(type(self).__init__).parameters
        shown = []
        # A user may hand the arguments on in another order than the constructor takes them in.
        names = [name for name in parameters if name in self._argument_names]
        names += [name for name in self._argument_names if name not in parameters]
        for name in names:
            default = parameters[name].default if name in parameters else None
            if default is Parameter.empty and parameters[name].kind != Parameter.KEYWORD_ONLY:
                shown.append(self._text_of(name))
            elif frozen(getattr(self, name)) != default:
                shown.append(f"{name}={self._text_of(name)}")
        return f"{type(self).__name__}({', '.join(shown)})"

    # Assigning.

    def __setattr__(self, name: str, value: Any) -> None:
        names = vars(self).get("_argument_names")
        if names is None or name not in (*names, *self._optional_arguments):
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
        if name not in names and _takes_keyword(type(self), name):
            self._argument_names += (name,)
        self._announce_argument(name)

    def _set_argument(self, name: str, value: Any) -> None:
        """Store the argument, without configuring the stage."""
        value = plain(value)
        tensors = learnt_tensors(value)
        if tensors and not self._may_learn(name):
            raise InvalidArgumentError(
                f"{self._named(name)} can take no gradient. Pass a plain number, or detach it."
            )
        if type(value) in (nn.ModuleList, WatchedList) and value is not self._modules.get(name):
            value = self._watched(value)
        for registered in list(self._parameters):
            if re.fullmatch(rf"{name}(_\d+)?", registered):
                del self._parameters[registered]
        if isinstance(value, nn.Parameter):
            self._parameters[name] = value
            vars(self)[name] = value  # or the default, which is a class attribute, would hide it
        else:
            super().__setattr__(name, value)
        # An optimiser must also find the parameters inside a pair or a distribution.
        for place, tensor in enumerate(tensors):
            if tensor is not value and isinstance(tensor, nn.Parameter):
                self.register_parameter(f"{name}_{place}", tensor)

    def _reconfigure(self) -> None:
        """Run `_configure`, and note which attributes it sets."""
        before = dict(vars(self))
        self._configure()
        derived = set(before.get("_derived", _NEVER_PICKLED))
        for name, value in vars(self).items():
            if name not in before or before[name] is not value:
                derived.add(name)
        vars(self).update(_derived=derived, _kept_steps={})

    def _watched(self, modules: nn.ModuleList) -> WatchedList:
        """A copy of the list, in which `stages[i] = ...` or `append` counts as an assignment."""
        watched = WatchedList(modules)
        watched.training = modules.training
        watched.watch(self._list_changed)
        return watched

    def _list_changed(self, changed: WatchedList) -> None:
        for name in self._argument_names:
            if self._modules.get(name) is changed:
                self._reconfigure()
                self._announce_argument(name)

    # Workers. One keeps the mode that it was started in, so no mode is ever sent. A module that is
    # new to it takes the mode of its container there, unless the module was switched off on
    # purpose: in eval mode inside a container in training mode. The opposite shows no purpose,
    # since every module is made in training mode.

    def _announce_argument(self, name: str) -> None:
        if not self._may_have_copies():
            return
        value = getattr(self, name)
        switched_off = set()
        if isinstance(value, nn.Module) and self.training:
            switched_off = {path for path, module in value.named_modules() if not module.training}
        self._announce(name, (value, switched_off))

    def _catch_up(self) -> None:
        self._take_news(running=set(self.modules()))

    def _take_news(self, running: set[nn.Module]) -> None:
        """`running` has the modules that the worker's pipeline held before. They keep their modes.
        The stage is configured once, since some arguments are only valid together."""
        news = self._news()
        for name, (value, switched_off) in news.items():
            self._set_argument(name, value)
            if isinstance(value, nn.Module):
                for path, module in getattr(self, name).named_modules():
                    if module not in running:
                        module.training = self.training and path not in switched_off
        if news:
            self._reconfigure()
        for member in _nearest_configurables(self):
            member._take_news(running)
        self._mark_caught_up()

    # Pickling.

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        kept = {name: value for name, value in state.items() if name not in self._derived}
        return kept | self._for_a_child()

    def __setstate__(self, state: dict[str, Any]) -> None:
        obsolete: tuple[str, ...] = _OBSOLETE
        if is_ours(type(self)):
            obsolete += _OBSOLETE_IN_OURS
        super().__setstate__({name: value for name, value in state.items() if name not in obsolete})
        self._enrol(state.get("_identity"))
        vars(self)["_modules"] = dict(self._modules)  # `copy.copy` passes the original's own dict
        for name in self._argument_names:
            module: Any = self._modules.get(name)
            if type(module) in (nn.ModuleList, WatchedList):
                self._modules[name] = self._watched(module)
            elif name in self._parameters:
                vars(self)[name] = self._parameters[name]
        self._add_newer_arguments()
        self._reconfigure()

    def _add_newer_arguments(self) -> None:
        """An argument that the class has gained since the pickle was written takes its default."""
        our_class = next(each for each in type(self).__mro__ if is_ours(each))
        for name, parameter in inspect.signature(our_class).parameters.items():
            if name not in self._argument_names and parameter.default is not Parameter.empty:
                self._set_argument(name, parameter.default)
                self._argument_names += (name,)


def _takes_keyword(cls: type, name: str) -> bool:
    parameters = inspect.signature(cls).parameters
    takes_any = any(each.kind == Parameter.VAR_KEYWORD for each in parameters.values())
    return takes_any or name in parameters


def _nearest_configurables(module: nn.Module) -> list[Configurable]:
    """Those directly inside the module, looking through lists and other plain modules."""
    found = []
    for child in module.children():
        found += [child] if isinstance(child, Configurable) else _nearest_configurables(child)
    return found


@dataclass_transform(eq_default=False)
def declared(cls: _Class) -> _Class:
    """Make a `Configurable`'s constructor from its annotated public attributes, as `dataclass`
    does. A real dataclass would be taken apart by whatever walks a user's configuration."""
    own = _own_parameters(cls)
    parameters = getattr(cls, "_declared", {}) | own
    positional = [each for each in parameters.values() if each.kind != Parameter.KEYWORD_ONLY]
    keywords = [each for each in parameters.values() if each.kind == Parameter.KEYWORD_ONLY]
    own_keywords = [each for each in keywords if each.name in own]
    inherited_keywords = [each for each in keywords if each.name not in own]
    in_order = [*positional, *own_keywords, *inherited_keywords]
    signature = Signature(in_order)

    def __init__(self: Configurable, *arguments: Any, **options: Any) -> None:
        try:
            bound = signature.bind(*arguments, **options)
        except TypeError as error:
            raise TypeError(f"{cls.__name__}(): {error}") from None
        bound.apply_defaults()
        Configurable.__init__(self, **bound.arguments)

    self_parameter = Parameter("self", Parameter.POSITIONAL_ONLY)
    vars(__init__)["__signature__"] = Signature([self_parameter, *in_order])
    cls._declared = parameters  # type: ignore[attr-defined]
    cls.__init__ = __init__  # type: ignore[misc]
    return cls


def _own_parameters(cls: type) -> dict[str, Parameter]:
    """A parameter for each public attribute that the class itself annotates."""
    parameters = {}
    kind: Any = Parameter.POSITIONAL_OR_KEYWORD
    for name, annotation in inspect.get_annotations(cls).items():
        if annotation is KW_ONLY:
            kind = Parameter.KEYWORD_ONLY
        elif not name.startswith("_"):
            default = vars(cls).get(name, Parameter.empty)
            parameters[name] = Parameter(name, kind, default=default, annotation=annotation)
    return parameters


def is_ours(cls: type) -> bool:
    """Whether the class is defined in this package, and is not a user's subclass."""
    return cls.__module__.partition(".")[0] == "exactaug"


def learnt(module: Configurable) -> list[Tensor]:
    """The tensors among the module's arguments that take a gradient."""
    return learnt_tensors(tuple([getattr(module, name) for name in module._argument_names]))


def freeze(module: Configurable) -> None:
    """Replace each learnt argument by its present value, as plain numbers."""
    for name in module._argument_names:
        if learnt_tensors(getattr(module, name)):
            module._set_argument(name, frozen(getattr(module, name)))
    module._reconfigure()
