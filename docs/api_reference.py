"""Griffe extensions for the API reference, which is otherwise read from the source as written."""

import copy
import inspect
import re
from typing import Any

import griffe

EXAMPLE = re.compile(r"^>>> .*(\n.+)*", re.MULTILINE)
ARGS_SECTION = re.compile(r"^Args:((?:\n .*)+)", re.MULTILINE)
ARGS_ENTRY = re.compile(r"^    \**(\w+): (.*(?:\n {8}.*)*)", re.MULTILINE)
AFTER_THE_PROSE = re.compile(r"^(?=Args:|Attributes:|```pycon)|\Z", re.MULTILINE)
REFERRAL = re.compile(r"\s*The\s+(?:other\s+)?arguments\s+are\s+those\s+of\s+`([\w.]+)`\.")
LISTED_OPTIONS = re.compile(r"(.*), as in `([\w.]+)`\.")

STARS = {griffe.ParameterKind.var_positional: "*", griffe.ParameterKind.var_keyword: "**"}
RANDOM_PARAMETER = "It also takes [a pair or a distribution](api.md#distributions)."
RESULTS = {
    *("FragileImage", "Fragility", "MixOutput", "Moments", "Params", "PooledMoments"),
    *("Sensitivity", "StageFragility", "Tuned", "WeightedViews", "ExactAugError"),
}
"""Only the library makes these and their subclasses, so the page shows no constructor for them."""


class FenceDoctests(griffe.Extension):
    """Markdown would read a docstring's bare `>>>` examples as quotations."""

    def on_instance(self, *, obj: griffe.Object, **_: Any) -> None:
        if obj.docstring:
            obj.docstring.value = EXAMPLE.sub(r"```pycon\n\g<0>\n```", obj.docstring.value)


class DropPackageDocstring(griffe.Extension):
    """Each section of the page lists some members of the package, and would repeat it."""

    def on_package(self, *, pkg: griffe.Module, **_: Any) -> None:
        pkg.docstring = None


class DeclaredConstructors(griffe.Extension):
    """`@declared` makes a constructor on import, so its signature is taken from the live class."""

    def on_class_members(self, *, cls: griffe.Class, **_: Any) -> None:
        if any(each.callable_path.endswith(".declared") for each in cls.decorators):
            signature = inspect.signature(griffe.dynamic_import(cls.path).__init__)
            parameters = griffe.Parameters(*map(_parameter, signature.parameters.values()))
            cls.set_member("__init__", griffe.Function("__init__", parameters=parameters))


def _parameter(live: inspect.Parameter) -> griffe.Parameter:
    keyword = live.kind is live.KEYWORD_ONLY
    return griffe.Parameter(
        live.name,
        kind=griffe.ParameterKind["keyword_only" if keyword else "positional_or_keyword"],
        default=None if live.default is live.empty else repr(live.default),
    )


class SharedArguments(griffe.Extension):
    """Completes each `Args` section, so that the source describes a shared argument only once.

    An argument that a docstring leaves out is looked up in the base classes, and in X if the
    docstring says "The (other) arguments are those of `X`." An entry such as
    "**options: `a` and `b`, as in `X`." is replaced by those arguments of X.
    """

    def __init__(self) -> None:
        self._written: dict[str, str] = {}
        """The docstrings as the source has them, by their objects' paths."""

    def on_instance(self, *, obj: griffe.Object, **_: Any) -> None:
        if obj.docstring:
            self._written[obj.path] = obj.docstring.value

    def on_class(self, *, cls: griffe.Class, **_: Any) -> None:
        if any(each.name in RESULTS for each in (cls, *cls.mro())):
            cls.members.pop("__init__", None)
        else:
            self._complete(cls)

    def on_function(self, *, func: griffe.Function, **_: Any) -> None:
        self._complete(func)

    def _complete(self, obj: griffe.Class | griffe.Function) -> None:
        if not obj.docstring:
            return
        descriptions = self._descriptions(obj)
        if obj.is_function:
            descriptions |= self._spell_out_options(obj, descriptions)
        entries = [
            _entry(obj, parameter, descriptions[parameter.name])
            for parameter in obj.parameters
            if parameter.name in descriptions
        ]
        if entries:
            text = REFERRAL.sub("", obj.docstring.value)
            prose, rest = AFTER_THE_PROSE.split(text, maxsplit=1)
            parts = prose, "\n".join(["Args:", *entries]), ARGS_SECTION.sub("", rest)
            obj.docstring.value = "\n\n".join(part.strip() for part in parts).strip()

    def _descriptions(self, obj: griffe.Object) -> dict[str, str]:
        """By the arguments' names. The nearest docstring that describes one wins."""
        found: dict[str, str] = {}
        for each in [obj, *obj.mro()] if obj.is_class else [obj]:
            text = self._written.get(each.path, "")
            found = described_in(text) | found
            if referral := REFERRAL.search(text):
                found = self._descriptions(_named(referral[1], each)) | found
        return found

    def _spell_out_options(
        self, function: griffe.Function, descriptions: dict[str, str]
    ) -> dict[str, str]:
        """Put listed options in the signature in place of `**`, and return their descriptions."""
        for starred in list(function.parameters):
            listed = LISTED_OPTIONS.fullmatch(descriptions.get(starred.name, ""))
            if listed and starred.kind is griffe.ParameterKind.var_keyword:
                names, origin = re.findall(r"`(\w+)`", listed[1]), _named(listed[2], function)
                del function.parameters[starred.name]
                for name in names:
                    option = copy.copy(origin.parameters[name])
                    option.kind = griffe.ParameterKind.keyword_only
                    option.annotation = _annotation(origin, option)
                    function.parameters.add(option)
                return {name: self._descriptions(origin)[name] for name in names}
        return {}


def described_in(docstring: str) -> dict[str, str]:
    """The entries of its own `Args` section, each on one line."""
    section = ARGS_SECTION.search(docstring)
    entries = ARGS_ENTRY.findall(section[1]) if section else []
    return {name: " ".join(description.split()) for name, description in entries}


def _named(name: str, referrer: griffe.Object) -> griffe.Object:
    """What a name means in a docstring: something in the same module, or else a public name."""
    is_local = name.partition(".")[0] in referrer.module.members
    found = (referrer.module if is_local else referrer.package)[name]
    return found.final_target if found.is_alias else found


def _annotation(owner: griffe.Object, parameter: griffe.Parameter) -> Any:
    """A declared argument has its type on the attribute of the same name."""
    classes = [owner, *owner.mro()] if owner.is_class else []
    candidates = [parameter, *[each.members.get(parameter.name) for each in classes]]
    return next((each.annotation for each in candidates if each and each.annotation), None)


def _entry(owner: griffe.Object, parameter: griffe.Parameter, description: str) -> str:
    """A line of `Args`. The parameter gets its type, and a named default's value, for the page."""
    parameter.annotation = _annotation(owner, parameter)
    if isinstance(parameter.default, griffe.ExprName):
        parameter.default = repr(griffe.dynamic_import(parameter.default.canonical_path))
    if re.search(r"\bParameter\b", str(parameter.annotation)):
        description += f" {RANDOM_PARAMETER}"
    return f"    {STARS.get(parameter.kind, '')}{parameter.name}: {description}"
