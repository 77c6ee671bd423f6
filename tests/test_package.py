"""The layers and the wheel."""

import ast
import re
import shutil
import sys
from collections import Counter
from graphlib import TopologicalSorter

import numpy as np
import pytest
from support import ROOT, digits, run_python

import exactaug as ea

LAYERS = [
    *("_launch", "_core", "_kernels", "_ops", "_stages", "_moments", "_networks", "_linear"),
    *("_data", "compat", "sklearn", "_cli", "_pickles", "__init__", "__main__"),
]


PACKAGE = ROOT / "src" / "exactaug"
TREES = {
    path.relative_to(PACKAGE).with_suffix("").parts: ast.parse(path.read_text("utf-8"))
    for path in PACKAGE.rglob("*.py")
}


def imports_of(module):
    """The package's own modules that it imports anywhere, for type checks and in functions too."""
    found = set()
    for node in ast.walk(TREES[module]):
        if isinstance(node, ast.ImportFrom) and node.level:
            base = (*module[: -node.level], *filter(None, (node.module or "").split(".")))
            for alias in node.names:
                options = [(*base, alias.name), (*base, alias.name, "__init__"), base]
                found.add(next((each for each in options if each in TREES), (*base, "__init__")))
    return found


@pytest.mark.slow
def test_imports_point_down_the_rooms_and_make_no_circle():
    graph = {module: imports_of(module) for module in TREES}
    for module, imported in graph.items():
        assert all(LAYERS.index(each[0]) <= LAYERS.index(module[0]) for each in imported), module
    assert set(TopologicalSorter(graph).static_order()) == set(TREES)


@pytest.mark.slow
def test_no_stage_passes_as_any_below_the_class_that_would_name_it():
    """That would hide a circle of imports. A protocol says what is needed of it instead."""
    above = {module for module in TREES if ("_stages", "base") in imports_of(module)}
    for module in TREES.keys() - above:
        for node in ast.walk(TREES[module]):
            if isinstance(node, ast.arg) and node.arg in ("stage", "stages", "member", "compose"):
                assert "Any" not in ast.unparse(node.annotation), (module, node.lineno)


def test_no_class_name_means_two_things():
    names = Counter(
        node.name
        for module, tree in TREES.items()
        for node in tree.body
        if isinstance(node, ast.ClassDef) and module != ("compat", "torchvision")
    )
    assert [name for name, count in names.items() if count > 1] == []


@pytest.mark.slow
def test_only_a_checked_operation_reaches_the_kernels_of_images():
    kernels = {"fused", "job_for", "mix", "move_masks", "add_noise"}
    for module, tree in TREES.items():
        renders = ("_kernels", "rendering") in imports_of(module)
        assert module[0] in ("_kernels", "_ops") or not renders, module
        used = {ast.unparse(node) for node in ast.walk(tree) if isinstance(node, ast.Attribute)}
        assert module[0] == "_ops" or not used & {f"_kernels.{each}" for each in kernels}, module


@pytest.mark.slow
def test_a_missing_extra_is_named(monkeypatch, run):
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    assert '".[onnx]"' in run("export", ROOT / "tests/fixtures/model_v3.safetensors", fails=True)


@pytest.mark.slow
def test_the_wheel_writes_a_report_outside_the_checkout(tmp_path, monkeypatch):
    shutil.copytree(
        ROOT / "src",
        tmp_path / "copy" / "src",
        ignore=shutil.ignore_patterns("*.egg-info", "__pycache__"),
    )
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, tmp_path / "copy")
    monkeypatch.chdir(tmp_path)
    run_python("-m", "pip", "wheel", "--no-deps", "./copy")
    (wheel,) = tmp_path.glob("*.whl")
    run_python("-m", "pip", "install", "--no-deps", "--no-compile", "--target", "installed", wheel)
    installed = {"PYTHONPATH": str(tmp_path / "installed")}
    assert str(tmp_path) in run_python(
        "-c", "import exactaug; print(exactaug.__file__)", **installed
    )
    images, labels = digits(40)
    np.savez("digits.npz", x=images, y=labels % 2)
    report = "report", "digits.npz", "--features", "pixels", "--augment", "Rotate(10)"
    run_python("installed/bin/exactaug", *report, **installed, EXACTAUG_BACKEND="torch")
    assert "Leading eigenvectors" in (tmp_path / "report.html").read_text("utf-8")
    assert (tmp_path / "installed" / "exactaug" / "py.typed").exists()


@pytest.mark.slow
def test_only_the_stages_test_a_stages_type():
    kinds = {name for name in ea.__all__ if hasattr(getattr(ea, name), "draw")}
    for module, tree in TREES.items():
        for node in ast.walk(tree) if module[0] != "_stages" else ():
            if isinstance(node, ast.Call) and ast.unparse(node.func) in (
                "isinstance",
                "issubclass",
            ):
                assert not kinds & {getattr(each, "id", None) for each in ast.walk(node.args[1])}


def test_the_benchmarks_and_examples_use_only_public_names():
    for path in [*ROOT.glob("benchmarks/**/*.py"), *ROOT.glob("examples/*.py")]:
        assert not re.search(r"exactaug\._|\._(?!_|replace|dynamo)", path.read_text("utf-8")), (
            path.name
        )
