"""Griffe extensions for the API reference, which is otherwise read from the source as written."""

import inspect
import re
from typing import Any

import griffe

EXAMPLE = re.compile(r"^>>> .*(\n.+)*", re.MULTILINE)


class FenceDoctests(griffe.Extension):
    """Markdown would read a docstring's bare `>>>` examples as quotations."""

    def on_instance(self, *, obj: griffe.Object, **_: Any) -> None:
        if obj.docstring:
            obj.docstring.value = EXAMPLE.sub(r"```pycon\n\g<0>\n```", obj.docstring.value)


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
