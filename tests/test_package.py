"""The layers and the wheel."""

import ast
import shutil
import sys

from support import ROOT, run_python

from exactaug._cli.commands import main

LAYERS = [
    *("_launch", "_core", "_kernels", "_ops", "_stages", "_moments", "_networks", "_linear"),
    *("_data", "compat", "sklearn", "_cli", "_pickles", "__init__", "__main__"),
]


def test_imports_point_one_way():
    package = ROOT / "src" / "exactaug"
    for path in package.rglob("*.py"):
        parts = path.relative_to(package).with_suffix("").parts
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.level == len(parts):
                imported = (node.module or node.names[0].name).partition(".")[0]
                assert LAYERS.index(imported) < LAYERS.index(parts[0]), path


def test_a_missing_extra_is_named(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "timm", None)
    assert main(["report", "--model", "resnet18"]) == 1
    assert "pip install timm" in capsys.readouterr().err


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
    run_python(
        "-m", "pip", "install", "--no-deps", "--target", "installed", *tmp_path.glob("*.whl")
    )
    installed = {"PYTHONPATH": str(tmp_path / "installed")}
    assert str(tmp_path) in run_python(
        "-c", "import exactaug; print(exactaug.__file__)", **installed
    )
    run_python("installed/bin/exactaug", "report", **installed)
    assert "Leading eigenvectors" in (tmp_path / "report.html").read_text("utf-8")
    assert (tmp_path / "installed" / "exactaug" / "py.typed").exists()


def test_only_the_stages_test_a_stages_type():
    package = ROOT / "src" / "exactaug"

    def nodes(paths):
        return [node for path in paths for node in ast.walk(ast.parse(path.read_text("utf-8")))]

    kinds = {
        each.name
        for each in nodes(package.glob("_stages/**/*.py"))
        if isinstance(each, ast.ClassDef)
    }
    for node in nodes(path for path in package.rglob("*.py") if "_stages" not in path.parts):
        if isinstance(node, ast.Call) and ast.unparse(node.func) in ("isinstance", "issubclass"):
            assert not kinds & {getattr(each, "id", None) for each in ast.walk(node.args[1])}
