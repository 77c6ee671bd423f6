"""The whole job, from JPEG files of differing sizes to a batch, beside the peers.

AlbumentationsX has albumentations' import name. To include it, install it into a folder of its own
(`pip install --target`), and name that in ALBUMENTATIONSX.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import cv2
import numpy as np
import photograph_peers as peers
import simplejpeg
import timm.data
import torch
from harness import DATA, Timing, isolated, machine, publish, race, resident, table, target
from PIL import Image
from sampling import CLASSES, NORMALISE
from torch.utils.data import DataLoader
from torchvision.transforms import v2

import exactaug as ea
from exactaug.compat.timm import create_transform

CROP = "ResizedCrop(224), HorizontalFlip()"
MIX = f"OneOf([MixUp(0.8, num_classes={CLASSES}), CutMix(num_classes={CLASSES})])"
OURS = {
    "plain": f"{CROP}, {NORMALISE}, {MIX}",
    "modern": f"{CROP}, RandAugment(), {NORMALISE}, Erase(0.25, value='random'), {MIX}",
    "validation": f"Resize(256), CenterCrop(224), {NORMALISE}",
    "segmentation": f"{CROP}, {NORMALISE}",
}
TITLES = {
    "plain": "Resized crop, flip, normalise, mix",
    "modern": "The same with RandAugment and erasing",
    "validation": "Resize, centre crop, normalise",
    "segmentation": "Resized crop, flip and normalise, with masks",
}
PEERS = {
    "albumentations": peers.of_albumentations,
    "torchvision": peers.of_torchvision,
    "timm": peers.of_timm,
}
LACKING = {("modern", "albumentations"), ("segmentation", "timm")}
BATCH = 32


def files() -> list[bytes]:
    paths = sorted((DATA / "flowers").glob("*/*.jpg"))
    return [path.read_bytes() for path in paths if min(Image.open(path).size) >= 320][: 3 * BATCH]


def items_for(work: str, data: list[bytes], decode: Callable[[bytes], Any] = bytes) -> list[Any]:
    def beside(number: int) -> Any:
        sides = simplejpeg.decode_jpeg_header(data[number])[:2]
        return torch.randint(21, sides, dtype=torch.uint8) if work == "segmentation" else number

    return [(decode(each), beside(number)) for number, each in enumerate(data)]


def collates(work: str) -> dict[str, Any]:
    ours = ea.collate(OURS[work], target="masks" if work == "segmentation" else "labels")
    others = {name: make(work) for name, make in PEERS.items() if (work, name) not in LACKING}
    return {"exactaug": ours, **others}


def epoch(collate: Any, items: list[Any]) -> None:
    for start in range(0, len(items), BATCH):
        collate(items[start : start + BATCH])


def for_each(calls: dict[str, Callable[[], Any]], count: int, rounds: int = 7) -> dict[str, Timing]:
    """CPU time, on one thread, which a peer's own threads cannot hide."""
    torch.set_num_threads(1)
    cv2.setNumThreads(0)
    times = race(calls, rounds, clock=time.process_time)
    return {name: Timing(each.median / count, each.spread / count) for name, each in times.items()}


def lead(times: dict[str, Timing], *rivals: str) -> float:
    return min(times[name].median for name in rivals if name in times) / times["exactaug"].median


def row(title: str, times: dict[str, Timing]) -> list[Any]:
    shown = [times.get(name, "") for name in ("exactaug", *PEERS)]
    return [title, *shown, f"{lead(times, *PEERS):.2f}×"]


def one_thread() -> list[str]:
    data, rows = files(), []
    for work, rivals, must, aim in [
        ("plain", PEERS, 1.4, 1.4),
        ("modern", ["timm"], 2, 3),
        ("validation", PEERS, 1, 1.5),
        ("segmentation", PEERS, 1, 1.5),
    ]:
        items = items_for(work, data)
        calls = {name: partial(epoch, each, items) for name, each in collates(work).items()}
        with tempfile.TemporaryDirectory() as folder:
            if work == "plain":
                calls["decode"] = lambda: [len(simplejpeg.decode_jpeg(each)) for each in data]
                calls["TurboLoader"] = peers.turboloader_epoch(data, folder, 1)
            times = for_each(calls, len(data))
        rows.append(row(TITLES[work], times))
        target(TITLES[work], lead(times, *rivals), must, aim)
        if work == "plain":
            target("A bare decode over our time", lead(times, "decode"), 0, 1 / 1.1)
            note = (
                f"In the turns of the first row, decoding alone took {times['decode']}, and "
                f"TurboLoader, which does not mix, {times['TurboLoader']}."
            )

    decoders = {"exactaug": peers.with_torchvision}
    calls = {
        name: partial(epoch, each, items_for("modern", data, decoders.get(name) or each.decode))
        for name, each in collates("modern").items()
    }
    rows.append(row("The second row, from decoded images", times := for_each(calls, len(data))))
    target(rows[-1][0], lead(times, "timm"), 3, 6)

    pictures = [peers.with_pillow(each) for each in data]
    for work, title in (("plain", "no policy"), ("modern", f"`{peers.POLICY}` and erasing")):
        makers = {"exactaug": create_transform, "timm": timm.data.create_transform}
        transforms = {name: make(224, **peers.timm_options(work)) for name, make in makers.items()}
        calls = {name: partial(each_of, each, pictures) for name, each in transforms.items()}
        times = for_each(calls, len(data))
        rows.append(row(f"`create_transform` on one Pillow image, {title}", times))
        target(rows[-1][0], lead(times, "timm"), 1.5, 3)
    return [table(["CPU time an image", "exactaug", *PEERS, "Speed-up"], rows), note]


def each_of(transform: Callable[[Any], Any], images: list[Any]) -> None:
    for image in images:
        transform(image)


def beside_albumentationsx(folder: str) -> str:
    sys.path.insert(0, folder)
    data, found = files(), []
    for work in ("plain", "validation", "segmentation"):
        both, items = list(collates(work).items())[:2], items_for(work, data)
        times = for_each({name: partial(epoch, each, items) for name, each in both}, len(data))
        found.append(f"{lead(times, 'albumentations'):.2f}×")
    version = sys.modules["albumentations"].__version__
    return f"Over AlbumentationsX {version} the speed-up in rows 1, 3 and 4 is {', '.join(found)}."


def one_image() -> str:
    arrays, rows = [peers.with_opencv(each) for each in files()], []
    tensors = [torch.from_numpy(each).permute(2, 0, 1) for each in arrays]
    crop, rotate = v2.RandomResizedCrop(224), v2.RandomRotation(15, v2.InterpolationMode.BILINEAR)

    def cropped(image: np.ndarray) -> np.ndarray:
        side = int(min(image.shape[:2]) * np.random.uniform(0.08, 1) ** 0.5)
        return cv2.resize(image[:side, :side], (224, 224))

    def rotated(image: np.ndarray) -> np.ndarray:
        height, width = image.shape[:2]
        matrix = cv2.getRotationMatrix2D((width / 2, height / 2), np.random.uniform(-15, 15), 1)
        return cv2.warpAffine(image, matrix, (width, height))

    for ours, theirs, opencv in (
        (ea.ResizedCrop(224), crop, cropped),
        (ea.Rotate(15), rotate, rotated),
    ):
        work = {
            "exactaug": (ours, tensors),
            "torchvision": (theirs, tensors),
            "OpenCV": (opencv, arrays),
        }
        times = for_each(
            {name: partial(each_of, *each) for name, each in work.items()}, len(arrays)
        )
        rows.append([f"`{ours!r}`", *times.values()])
        target(f"{ours!r} against torchvision", lead(times, "torchvision"), 1, 1)
        target(f"{ours!r} against OpenCV", lead(times, "OpenCV"), 0, 1)
    return table(["One uint8 photograph", *times], rows)


def with_workers(workers: int = 2) -> str:
    data, rows = files() * 6, []
    for work in ("plain", "modern"):
        options = {
            "num_workers": workers,
            "persistent_workers": True,
            "multiprocessing_context": "fork",
        }
        loaders = {
            name: DataLoader(items_for(work, data), BATCH, collate_fn=each, **options)
            for name, each in collates(work).items()
        }
        calls = {name: partial(each_of, len, each) for name, each in loaders.items()}
        with tempfile.TemporaryDirectory() as folder:
            calls["exactaug, on threads"] = partial(
                epoch, collates(work)["exactaug"], items_for(work, data)
            )
            if work == "plain":
                calls["TurboLoader"] = peers.turboloader_epoch(data, folder, workers)
            rates = {
                name: f"{len(data) / each.median:,.0f}" for name, each in race(calls, 5).items()
            }
        names = ["exactaug", *PEERS, "exactaug, on threads", "TurboLoader"]
        rows.append([TITLES[work], *(rates.get(name, "") for name in names)])
    return table([f"Images a second, {workers} workers", *names], rows)


def memory_before(count: int) -> float:
    aug, paths = ea.parse(OURS["modern"]), sorted((DATA / "flowers").glob("*/*.jpg"))
    aug(paths[:8])
    before = resident(restart_peak=True)
    aug((paths * 9)[:count])
    return before


def memory() -> str:
    parts = []
    for count in (128, 1280):
        before, peak = isolated(memory_before, count)
        rise, output = 1e3 * (peak - before), count * 3 * 224**2 * 4e-6
        parts.append(f"{rise:,.0f} MB for {count:,} files, whose output is {output:,.0f} MB")
    return f"The pipeline with RandAugment raises the peak memory by {', and by '.join(parts)}."


def cold_start() -> str:
    code = f"""
import time, pathlib, torch, exactaug as ea
items = [(path, 0) for path in pathlib.Path({str(DATA)!r}).glob("flowers/*/*.jpg")][:128]
start, collate = time.perf_counter(), ea.collate({OURS["modern"]!r})
list(torch.utils.data.DataLoader(items, 32, num_workers=4, collate_fn=collate))
print(time.perf_counter() - start)
"""
    with tempfile.TemporaryDirectory() as cache:
        run = partial(subprocess.check_output, env={**os.environ, "NUMBA_CACHE_DIR": cache})
        cold, warm = (float(run([sys.executable, "-W", "ignore", "-c", code])) for _ in range(2))
    target("15 s over a cold start", 15 / cold, 0, 1)
    return (
        f"With four workers its first four batches take {cold:.0f} s while the kernels are not yet "
        f"cached, and {warm:.1f} s afterwards."
    )


def main() -> None:
    packages = ("numba", "simplejpeg", "timm", "torchvision", "albumentations", "turboloader")
    figures, other = isolated(one_thread)[0], os.environ.get("ALBUMENTATIONSX")
    figures[-1] += f" {isolated(beside_albumentationsx, other)[0]}" if other else ""
    costs = f"{memory()} {cold_start()}"
    publish("photographs", machine(*packages), *figures, with_workers(), costs)
    publish("one_photograph", isolated(one_image)[0])


if __name__ == "__main__":
    main()
