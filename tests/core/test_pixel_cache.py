"""Whatever happens to a `PixelCache`, the pixels are those that decoding gives."""

import errno
import multiprocessing
import os
import pickle
import shutil
import signal
import time
from types import SimpleNamespace

import filelock
import numpy as np
import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image
from support import quick
from torch.testing import assert_close
from torch.utils.data import DataLoader

import exactaug as ea
from exactaug._core.pictures import picture

WHOLE = ea.Compose([], torch.float32)


def write(path, seed=0, sides=(50, 70), **options):
    pixels = np.random.default_rng(seed).integers(0, 256, (*sides, 3), np.uint8)
    Image.fromarray(pixels).save(path, **options)
    return path


@pytest.fixture
def paths(tmp_path):
    turned = Image.Exif()
    turned[0x0112] = 6
    Image.fromarray(np.arange(1200, dtype=np.uint16).reshape(30, 40) * 50).save(tmp_path / "d.png")
    return [
        write(tmp_path / "a.jpg"),
        write(tmp_path / "b.png", 1, (61, 33)),
        write(tmp_path / "c.jpg", 2, exif=turned),
        tmp_path / "d.png",
    ]


@pytest.fixture
def cache(tmp_path):
    return ea.PixelCache(tmp_path / "cache")


def entries(cache):
    return sorted(cache.folder.rglob("*.pixels"))


def assert_as_decoded(paths, cache, text="ResizedCrop(16), Normalize(0.5, 0.2)"):
    for seed in range(3):
        found, expected = (
            ea.parse(text)(paths, generator=torch.Generator().manual_seed(seed), cache=each)
            for each in (cache, None)
        )
        assert torch.equal(found, expected)
    for path in paths:
        assert torch.equal(WHOLE(path, cache=cache), WHOLE(path))


def forbid_decoding(monkeypatch):
    monkeypatch.setattr(picture, "bytes_of", None)
    monkeypatch.setattr(picture, "opened", None)


@pytest.mark.parametrize("text", ["ResizedCrop(16)", "Rotate(9), CenterCrop(20), Normalize(0, 1)"])
def test_the_pixels_are_those_of_decoding(paths, cache, text):
    assert_as_decoded(paths, cache, text)


def test_a_later_run_opens_no_source(paths, cache, tmp_path, monkeypatch):
    Image.fromarray(np.eye(50, 70, dtype=np.uint8) * 7).convert("P").save(tmp_path / "mask.png")
    items, options = [(paths[0], tmp_path / "mask.png")] * 2, {"target": "masks"}
    expected = ea.collate("Resize((25, 35))", **options)(items)
    assert_close(ea.collate("Resize((25, 35))", cache=cache, **options)(items), expected)
    forbid_decoding(monkeypatch)
    later = ea.collate("Resize((25, 35))", cache=ea.PixelCache(cache.folder), **options)
    assert_close(pickle.loads(pickle.dumps(later))(items), expected)


def test_a_changed_file_is_decoded_anew_even_with_its_old_size_and_time(tmp_path, cache):
    path = tmp_path / "a.bmp"
    for seed in range(5):
        os.utime(write(path, seed), (1, 1))
        assert torch.equal(WHOLE(path, cache=cache), WHOLE(path))
    assert len(entries(cache)) == 1
    path.unlink()
    with pytest.raises(ea.InvalidFileError, match="does not exist"):
        WHOLE(path, cache=cache)


@pytest.mark.slow
@settings(quick, max_examples=40, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.sampled_from(["cut", "zeroed", "flipped", "swapped"]), st.floats(0, 0.999))
def test_damage_never_shows(paths, cache, damage, share):
    for path in paths[:2]:
        WHOLE(path, cache=cache)
    first, second = entries(cache)
    data = bytearray(first.read_bytes())
    at = int(share**3 * len(data))
    first.write_bytes(
        {
            "cut": data[:at],
            "zeroed": data[:at] + bytes(len(data) - at),
            "flipped": data[:at] + bytes([data[at] ^ 16]) + data[at + 1 :],
            "swapped": second.read_bytes(),
        }[damage]
    )
    assert_as_decoded(paths[:2], cache)


def test_it_may_be_deleted_in_the_middle_of_a_call(paths, cache):
    assert_as_decoded(paths, cache)
    opened = picture.Picture(paths[0], cache=cache)
    shutil.rmtree(cache.folder)
    assert torch.equal(opened.read(), picture.Picture(paths[0]).read())
    assert len(entries(cache)) == 1


@pytest.mark.slow
@pytest.mark.parametrize("number", [errno.ENOSPC, errno.EROFS])
@pytest.mark.parametrize("failing", ["makedirs", "open", "replace"])
def test_a_disk_that_refuses_costs_only_time(paths, cache, monkeypatch, failing, number):
    def refuse(*_, **__):
        raise OSError(number, os.strerror(number))

    with monkeypatch.context() as patched:
        patched.setattr(os, failing, refuse)
        assert_as_decoded(paths, cache)
    assert not [*entries(cache), *cache.folder.rglob("*.part")]


def test_it_stays_within_its_bytes_and_leaves_other_files_alone(tmp_path):
    paths = [write(tmp_path / f"{number}.jpg", number) for number in range(8)]
    before = {path: path.read_bytes() for path in paths}
    assert_as_decoded(paths, cache := ea.PixelCache(tmp_path, max_bytes=40_000))
    assert 20_000 < sum(each.stat().st_size for each in entries(cache)) <= 40_000
    assert {path: path.read_bytes() for path in paths} == before


def fill_for_ever(paths, cache):
    torch.set_num_threads(1)
    while True:
        for path in paths:
            picture.Picture(path, cache=cache).read()
        for entry in entries(cache):
            entry.unlink(missing_ok=True)


@pytest.mark.slow
def test_workers_share_it_with_writers_that_are_killed(tmp_path, cache):
    paths = [write(tmp_path / f"{number}.jpg", number, (200, 300)) for number in range(8)]
    expected, context = ea.Resize((20, 30))(paths), multiprocessing.get_context("fork")
    writers = [context.Process(target=fill_for_ever, args=(paths, cache)) for _ in range(2)]
    collate = ea.collate("Resize((20, 30))", cache=cache)
    for each in writers:
        each.start()
    try:
        found = list(DataLoader(paths * 6, 8, num_workers=2, collate_fn=collate))
        time.sleep(0.05)
    finally:
        for each in writers:
            os.kill(each.pid, signal.SIGKILL)
            each.join()
    assert all(torch.equal(each, expected) for each in [*found, collate(paths), collate(paths)])


@pytest.mark.slow
@pytest.mark.parametrize("max_bytes", [None, 0])
@pytest.mark.parametrize("text", ["HorizontalFlip(1.0)", "Crop(30)", "ResizedCrop(30, (0.8, 1))"])
def test_targets_follow_a_picture_that_is_shrunk(tmp_path, text, max_bytes):
    rows = []
    for number, sides in enumerate([(80, 120), (160, 120), (36, 38)]):
        top, left, bottom, right = (side * part // 4 for part in (1, 3) for side in sides)
        (mask := np.zeros(sides, np.uint8))[top:bottom, left:right] = 1
        Image.fromarray(mask * 255).save(image := tmp_path / f"{number}.png")
        Image.fromarray(mask).save(its_mask := tmp_path / f"mask {number}.png")
        boxes = torch.tensor([[left, top, right, bottom]]).float()
        instances = {"boxes": boxes, "masks": torch.from_numpy(mask)[None]}
        rows.append({"image": image, "mask": its_mask, "aligned": image, "instances": instances})
    cache = ea.PixelCache(tmp_path / "cache", 40, max_bytes)
    for _ in range(2):
        batch = ea.collate(text, cache=cache, stack=False)(rows)
        if "Flip" in text:
            assert [each.shape[1:] for each in batch["image"]] == [(40, 60), (53, 40), (36, 38)]
        for image, mask, aligned, instances in zip(*batch.values(), strict=True):
            ys, xs = (image[0] > 127).nonzero().T
            seen = torch.stack([xs.min(), ys.min(), xs.max() + 1, ys.max() + 1]).float()
            assert_close(instances["boxes"][0], seen, atol=1.01, rtol=0)
            assert_close(aligned, image, atol=2, rtol=0)
            for each in (mask, instances["masks"][0]):
                assert each[image[0] == 255].all()
                assert not each[image[0] == 0].any()
    assert torch.equal(
        WHOLE(rows[0]["image"], cache=ea.PixelCache(cache.folder)), WHOLE(rows[0]["image"])
    )


def test_bad_arguments_are_named(paths):
    for call, cause in [
        (lambda: ea.PixelCache(paths[0]), "folder"),
        (lambda: ea.PixelCache(None), "folder"),
        (lambda: ea.PixelCache(paths[0].parent, shorter_side=0), "shorter_side"),
        (lambda: ea.PixelCache(paths[0].parent, max_bytes=-1), "max_bytes"),
        (lambda: ea.collate("Crop(8)", cache="folder")(paths), "PixelCache"),
    ]:
        with pytest.raises(ea.InvalidArgumentError, match=cause):
            call()


def level_through(cache, path):
    return int(ea.Compose([])([path], cache=cache).max())


@pytest.mark.parametrize("how", ["a link moves", "folders swap"])
def test_another_file_of_the_same_size_and_times_is_not_taken_for_it(how, tmp_path, monkeypatch):
    def with_fixed_times(path, stat=os.stat, **options):
        found = stat(path, **options)
        if not str(path).endswith(".bmp"):
            return found
        fields = {name: getattr(found, name) for name in ("st_ino", "st_dev", "st_size", "st_mode")}
        return SimpleNamespace(**fields, st_mtime_ns=1, st_ctime_ns=1)

    for name, level in (("old", 10), ("new", 200)):
        (tmp_path / name).mkdir()
        Image.new("L", (8, 8), level).save(tmp_path / name / "a.bmp")
    (link := tmp_path / "current").symlink_to("old")
    monkeypatch.setattr(os, "stat", with_fixed_times)
    cache = ea.PixelCache(tmp_path)
    assert level_through(cache, link / "a.bmp") == 10
    if how == "a link moves":
        link.unlink()
        link.symlink_to("new")
    else:
        (tmp_path / "old").rename(tmp_path / "older")
        (tmp_path / "new").rename(tmp_path / "old")
    assert level_through(cache, link / "a.bmp") == 200


def test_where_times_are_coarse_a_file_is_kept_only_once_it_has_settled(tmp_path, monkeypatch):
    path, cache = tmp_path / "a.bmp", ea.PixelCache(tmp_path)
    Image.new("L", (8, 8)).save(path)
    times = dict.fromkeys(("st_mtime_ns", "st_ctime_ns"), time.time_ns() // 10**9 * 10**9)
    coarse, stat = SimpleNamespace(st_ino=1, st_dev=1, st_size=1, **times), os.stat
    monkeypatch.setattr(os, "stat", lambda at, **it: coarse if at == str(path) else stat(at, **it))
    monkeypatch.setattr(time, "time_ns", lambda: coarse.st_mtime_ns + 10**9)
    for level in (10, 200):
        Image.new("L", (8, 8), level).save(path)
        assert level_through(cache, path) == level
    assert not list(tmp_path.rglob("*.pixels"))
    monkeypatch.setattr(time, "time_ns", lambda: coarse.st_mtime_ns + 3 * 10**9)
    assert level_through(cache, path) == 200
    assert list(tmp_path.rglob("*.pixels"))


@pytest.mark.parametrize("ledger", [b"", b"\x80" * 16, b"\x7f" * 20, b"\xff" * 99])
@pytest.mark.parametrize("has_locks", [True, False])
def test_a_damaged_ledger_or_no_locks_cost_only_time(ledger, has_locks, tmp_path, monkeypatch):
    def refuse(*_, **__):
        raise NotImplementedError

    if not has_locks:
        monkeypatch.setattr(filelock.FileLock, "acquire", refuse)
    for level in (10, 200):
        Image.new("L", (8, 8), level).save(path := tmp_path / f"{level}.png")
        assert level_through(ea.PixelCache(tmp_path), path) == level
        next(tmp_path.rglob("ledger")).write_bytes(ledger)
    assert len(list(tmp_path.rglob("*.pixels"))) == 2
