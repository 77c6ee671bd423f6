"""The public names, the layers, and the wheel."""

import ast
import inspect
import shutil
import sys

import pytest
from support import ROOT, run_python

import exactaug as ea
from exactaug._cli.commands import main

# Whatever is released stays: add to this, and never take from it. `*` begins the keyword-only ones.
RELEASED = {
    "mixup": "images labels alpha * num_classes generator aligned masks",
    "cutmix": "images labels alpha * num_classes generator spatial_dims aligned masks",
    "MixUp": "alpha * num_classes pairing per_sample p label_smoothing ignore_index inplace",
    "CutMix": "alpha * num_classes spatial_dims pairing per_sample p label_smoothing inplace",
    "Translate": "dx dy * interpolation padding_mode",
    "Rotate": "degrees * interpolation padding_mode",
    "Zoom": "scale scale_y * interpolation padding_mode",
    "Shear": "x y * interpolation padding_mode",
    "Affine": "degrees * translate_px translate_frac scale shear_slope interpolation padding_mode",
    "Crop": "size padding * padding_mode",
    "ResizedCrop": "size scale ratio",
    "Baseline": "amount degree",
    "Erase": "p scale ratio value",
    "Normalize": "mean std",
    "Hue": "turns",
    "Rotate90": "",
    "Parametric": "fn",
    "Compose": "stages dtype",
    "OneOf": "stages weights * per_sample",
    "Maybe": "stage p * per_sample",
    "Normal": "mean std",
    "Choice": "values weights",
    "parse": "text",
    "operator": "aug shape params",
    "moments": "aug images * rtol max_nodes max_bytes",
    "pooled_moments": "aug images targets * rtol max_nodes mix_batch_size max_bytes process_group",
    "fit_linear": "aug images targets * ridge num_classes sample_weight fit_intercept features "
    "views rtol mix_batch_size max_bytes process_group",
    "expected_loss": "model aug images targets * loss method views reduction generator at",
    "expected_output": "model aug images * views activation",
    "tangent_penalty": "model aug images * at",
    "sensitivity": "model aug images targets * loss",
    "samples_needed": "aug images * rtol model targets loss",
    "mixed_accuracy": "outputs labels * ignore_index",
    "backend": "name",
    "Backbone": "name * classifier",
    "RandomStream": "seed",
    **dict.fromkeys(["Uniform", "LogUniform"], "low high"),
    **dict.fromkeys(["HorizontalFlip", "VerticalFlip", "Grayscale", "PixelDropout"], "p"),
    **dict.fromkeys(["Brightness", "Contrast", "Saturation"], "factor"),
    **dict.fromkeys(["GaussianBlur", "GaussianNoise"], "sigma"),
}
RESULTS = {"MixOutput", "Moments", "PooledMoments", "Sensitivity", "LinearModel", "AccuracyWarning"}
ERRORS = {
    "ExactAug",
    "EmptyInput",
    "InvalidImageSize",
    "InvalidNumClasses",
    "DimensionMismatch",
    "TooLarge",
}
LAYERS = [
    *("_errors", "_arguments", "_files", "_pixels", "_labels", "_laws", "_quadrature", "_kernels"),
    *("_randomness", "_stages", "_moments", "_learning", "_data", "compat", "sklearn", "_report"),
    *("_cli", "__init__", "__main__"),
]


def test_the_public_names():
    errors = {f"{name}Error" for name in ERRORS}
    assert set(ea.__all__) == set(RELEASED) | RESULTS | errors
    assert all(issubclass(getattr(ea, name), ValueError) for name in errors)


@pytest.mark.parametrize("name", RELEASED)
def test_released_arguments(name):
    parameters = inspect.signature(getattr(ea, name)).parameters
    positional, _, keywords = (part.split() for part in RELEASED[name].partition("*"))
    assert list(parameters)[: len(positional)] == positional
    assert all(parameters[each].kind is inspect.Parameter.KEYWORD_ONLY for each in keywords)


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
