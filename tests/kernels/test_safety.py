"""Nothing out of bounds reaches a kernel, and a kernel that cannot run gives way to torch."""

import shutil

import pytest
import torch
from support import ROOT, run_python
from torch.nn.functional import interpolate

import exactaug as ea


@pytest.mark.slow
def test_no_kernel_leaves_its_arrays():
    output = run_python(
        "-m", "support.bounds_checked", PYTHONPATH=str(ROOT / "tests"), NUMBA_BOUNDSCHECK="1"
    )
    assert min(map(int, output.split())) > 300


@pytest.mark.parametrize(("axes", "drawn", "given"), [(1, (900,), (16,)), (2, (9, 9), (40, 9))])
def test_a_box_is_not_replayed_on_other_sides(axes, drawn, given):
    aug = ea.CutMix(spatial_dims=axes)
    with pytest.raises(ea.DimensionMismatchError, match="Draw again"):
        aug(torch.rand(8, *given), params=aug.draw(torch.rand(8, *drawn)))


@pytest.mark.parametrize("size", [4, 16])
def test_a_draw_is_not_replayed_after_a_size_has_changed(size):
    aug, images = ea.parse("Crop(8), CutMix()"), torch.rand(8, 1, 16, 16)
    params = aug.draw(images)
    aug[0].size = size
    with pytest.raises(ea.DimensionMismatchError, match="size has changed"):
        aug(images, params=params)


def test_a_function_whose_size_changes_works_in_turn_and_is_refused_in_a_branch():
    sides, images = [32], torch.arange(8.0).view(8, 1, 1, 1).expand(8, 1, 16, 16)
    inner = ea.Compose([lambda x: interpolate(x, sides[0]), ea.CutMix()])
    branch = ea.OneOf([inner])
    branch(images)
    sides[0] = 8
    with pytest.raises(ea.DimensionMismatchError, match="changes in size"):
        branch(images)
    mixed, labels = inner(images, torch.arange(8.0))
    torch.testing.assert_close(mixed.mean((1, 2, 3)), labels)


@pytest.mark.parametrize("text", ["Rotate(9)", "ResizedCrop(4)", "CutMix()", "MixUp()"])
def test_targets_may_lie_on_another_device(text):
    masks = torch.ones(4, 8, 8, dtype=torch.int64, device="meta")
    with ea.backend() as ran:
        _, aligned, moved = ea.parse(text)(
            torch.rand(4, 1, 8, 8), aligned=masks.float(), masks=masks
        )
    assert (aligned.device.type, moved.device.type, ran.count("numba")) == ("meta", "meta", 1)


def test_boxes_in_the_place_of_labels_follow_the_image():
    from torchvision.tv_tensors import BoundingBoxes

    boxes = BoundingBoxes([[0, 0, 1, 1]], format="XYXY", canvas_size=(4, 4))
    assert ea.HorizontalFlip(1.0)(torch.rand(1, 4, 4), boxes)[1].tolist() == [[3, 0, 4, 1]]


MIX_TWICE = """
import warnings, torch, exactaug as ea
torch.set_num_threads(2)
{}
images = torch.arange(4.0)[:, None].repeat(1, 2**17)
with warnings.catch_warnings(record=True) as caught, ea.backend({!r}) as ran:
    warnings.simplefilter("always")
    for _ in range(2):
        mixed, labels = ea.MixUp()(images, images[:, 0])
        assert torch.allclose(mixed[:, -1], labels)
print(*set(ran), *[str(each.message) for each in caught], sep="|")
"""


def mix_twice(before="", backend="auto", **environment):
    return run_python("-c", MIX_TWICE.format(before, backend), **environment).strip().split("|")


@pytest.mark.slow
def test_without_jit_torch_takes_over():
    backend, warning = mix_twice(NUMBA_DISABLE_JIT="1")
    assert backend == "torch"
    assert "NUMBA_DISABLE_JIT" in warning


@pytest.mark.slow
def test_without_numbas_private_names_a_pool_takes_over():
    backend, warning = mix_twice("import numba; del numba._dispatcher.compute_fingerprint")
    assert backend == "numba"
    assert "pool" in warning


@pytest.mark.slow
def test_where_triton_cannot_build_its_launcher_torch_takes_over():
    pytest.importorskip("triton")
    fail = "from unittest import mock; from triton.runtime.interpreter import GridExecutor as G\n"
    fail += "G.__call__ = mock.Mock(side_effect=RuntimeError('Python.h: No such file'))"
    backend, warning = mix_twice(fail, "triton", TRITON_INTERPRET="1")
    assert backend == "torch"
    assert "Python.h" in warning


@pytest.mark.slow
def test_a_full_or_damaged_cache_is_passed_over_and_a_changed_kernel_is_not_stale(tmp_path):
    package = tmp_path / "exactaug"
    shutil.copytree(ROOT / "src/exactaug", package, ignore=shutil.ignore_patterns("__pycache__"))
    where = {"NUMBA_CACHE_DIR": str(tmp_path / "cache"), "PYTHONPATH": str(tmp_path)}
    full = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))"
    for before in (full, ""):
        backend, warning = mix_twice(before, **where, PYTHONDONTWRITEBYTECODE="1")
        assert backend == "numba"
        assert "full or damaged" in warning
        for index in tmp_path.glob("cache/*/*.nbi") if before else ():
            index.write_bytes(b"")
    values = package / "_kernels" / "cpu" / "values.py"
    values.write_text(values.read_text().replace("[place] = value\n", "[place] = value + 1\n"))
    with pytest.raises(AssertionError, match="AssertionError"):
        mix_twice(**where)


def test_reused_memory_can_be_released_or_turned_off(monkeypatch):
    from exactaug._kernels.outputs import _spare

    images = torch.zeros(4, 2**20)
    ea.MixUp()(images)
    assert _spare
    ea.release_memory()
    monkeypatch.setenv("EXACTAUG_REUSE_MEMORY", "0")
    assert ea.MixUp()(images).resize_(5, 2**20).shape[0] == 5
    assert not _spare
