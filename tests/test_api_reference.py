"""The API reference shows every public name, and describes each of its arguments."""

import dataclasses
import inspect
import re
import runpy
import textwrap
from importlib import import_module

import pytest
from support import ROOT

from exactaug._networks.viewing import _READING_OPTIONS
from exactaug._stages.mixing import MixOptions

# These come with the tools that build the manual.
griffe, yaml = pytest.importorskip("griffe"), pytest.importorskip("yaml")

MODULES = [
    *("exactaug", "exactaug.sklearn", "exactaug.compat.albumentations"),
    *("exactaug.compat.timm", "exactaug.compat.torchvision"),
]
PUBLIC = {
    f"{module}.{name}": getattr(import_module(module), name)
    for module in MODULES
    for name in import_module(module).__all__
}
EXTENSIONS = ROOT / "docs" / "api_reference.py"
REFERENCE = runpy.run_path(str(EXTENSIONS))


@pytest.fixture(scope="module")
def package():
    extensions = griffe.load_extensions(str(EXTENSIONS))
    return griffe.load(
        "exactaug", search_paths=[ROOT / "src"], extensions=extensions, docstring_parser="google"
    )


def shown():
    """The path of each name on the page, with the options of the block that shows it."""
    page = (ROOT / "docs" / "api.md").read_text("utf-8")
    for module, block in re.findall(r"^::: (\S+)((?:\n .*)*)", page, re.MULTILINE):
        options = yaml.safe_load(textwrap.dedent(block))["options"]
        for name in options.get("members", import_module(module).__all__):
            yield f"{module}.{name}", options


def is_result(live):
    return any(each.__name__ in REFERENCE["RESULTS"] for each in getattr(live, "__mro__", ()))


def methods_of(cls):
    """Its public methods of ours, but for those that a public base class shows."""
    ours = [base for base in cls.__mro__ if base.__module__.startswith("exactaug")]
    public_bases = [base for base in ours[1:] if base in PUBLIC.values()]
    for name in sorted({name for base in ours for name in vars(base)}):
        is_new = name[0] != "_" and not any(hasattr(base, name) for base in public_bases)
        if is_new or (name == "__call__" and not hasattr(cls, "forward")):
            member = getattr(cls, name)
            # scikit-learn puts methods of its own into an estimator's class.
            if callable(member) and member.__module__.startswith("exactaug"):
                yield name, member


def callables():
    """The path and the live object of all whose arguments the page must describe."""
    for path, live in PUBLIC.items():
        if not is_result(live) and path != "exactaug.AccuracyWarning":
            yield path, live
        if inspect.isclass(live):
            yield from [(f"{path}.{name}", method) for name, method in methods_of(live)]


def arguments_of(live):
    """A `**` that takes a known set of options stands for those."""
    names = set(inspect.signature(live).parameters) - {"self"}
    if "reading" in names:
        # `expected_output` has no targets, so the other options have no effect on it.
        has_targets = live.__name__ != "expected_output"
        return names - {"reading"} | set(_READING_OPTIONS if has_targets else ["channels"])
    if live.__name__ in ("mixup", "cutmix"):
        return names - {"options"} | set(MixOptions.__annotations__)
    return names


def described(package, path, kind):
    docstring = package[path.removeprefix("exactaug.")].docstring
    sections = [each for each in docstring.parsed if each.kind.value == kind] if docstring else []
    return {item.name.lstrip("*") for each in sections for item in each.value if item.description}


def test_the_page_lists_every_public_name_once():
    assert sorted(path for path, _ in shown()) == sorted(PUBLIC)


@pytest.mark.slow
def test_every_argument_is_described(package):
    missing = {
        path: arguments_of(live) - described(package, path, "parameters")
        for path, live in callables()
    }
    assert {path: names for path, names in missing.items() if names} == {}


def test_no_docstring_describes_an_argument_that_is_gone():
    stale = {
        path: REFERENCE["described_in"](inspect.cleandoc(live.__doc__ or "")).keys()
        - inspect.signature(live).parameters.keys()
        for path, live in callables()
    }
    assert {path: names for path, names in stale.items() if names} == {}


@pytest.mark.slow
def test_the_page_hides_no_method_that_takes_arguments(package):
    options = dict(shown())
    for path, live in callables():
        owner, _, name = path.rpartition(".")
        if owner in PUBLIC and arguments_of(live):
            if package[path.removeprefix("exactaug.")].inherited:
                assert name in options[owner].get("inherited_members", ()), path
            if name == "__call__":
                assert "^__call__$" in options[owner].get("filters", ()), path


def test_the_fields_of_a_result_are_described(package):
    for path, live in PUBLIC.items():
        if is_result(live) and dataclasses.is_dataclass(live):
            fields = {each.name for each in dataclasses.fields(live) if each.name[0] != "_"}
            assert fields <= described(package, path, "attributes"), path
