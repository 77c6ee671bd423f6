"""Whole jobs beside the libraries that people use for them, in CPU time on one thread: a detector's
mosaics, a classifier's batches from JPEG files, and mixing."""

import os
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import peers as mixers
import photograph_peers
import simplejpeg
import torch
import whole_recipes
from harness import Timing, in_each_malloc, machine, publish, race, table, target
from photographs import OURS, epoch, files
from PIL import Image
from views import KINDS, from_paths, saved

import exactaug as ea

IMAGES, BATCH, SIZE = 64, 16, 640
Race = tuple[str, str, tuple[float, float], dict[str, Timing]]
"""The work, the peer, the least and the hoped-for speed-up, and the times."""


def raced(ours: Callable[[], Any], theirs: Callable[[], Any], count: int) -> dict[str, Timing]:
    times = race({"ours": ours, "theirs": theirs}, clock=time.process_time)
    return {who: Timing(it.median / count, it.spread / count) for who, it in times.items()}


def yolo_folder(folder: Path) -> list[tuple[Path, dict[str, torch.Tensor]]]:
    """Photographs of 640×480 with eight boxes each, laid out as ultralytics reads them."""
    items = []
    for name in ("images", "labels"):
        (folder / name).mkdir()
    for number, image in enumerate(ea.Resize((480, SIZE))(files()[:IMAGES])):
        path = folder / "images" / f"{number}.jpg"
        Image.fromarray(image.permute(1, 2, 0).numpy()).save(path, quality=90)
        boxes = torch.cat([0.2 + 0.6 * torch.rand(8, 2), 0.05 + 0.25 * torch.rand(8, 2)], 1)
        lines = [" ".join(map(str, [0, *box])) for box in boxes.tolist()]
        (folder / "labels" / f"{number}.txt").write_text("\n".join(lines))
        items.append((path, {"boxes": boxes, "labels": torch.zeros(8, dtype=torch.int64)}))
    return items


def ultralytics_epoch(folder: Path, is_decoded: bool) -> Callable[[], None]:
    """Its default recipe, without the rare blurs that it adds if albumentations is installed."""
    os.environ.update(YOLO_OFFLINE="1", YOLO_CONFIG_DIR=str(folder), YOLO_VERBOSE="0")
    from ultralytics.cfg import get_cfg
    from ultralytics.data.dataset import YOLODataset

    settings = get_cfg()
    settings.augmentations = []
    data = YOLODataset(
        img_path=str(folder / "images"),
        data={"names": {0: "object"}, "channels": 3},
        imgsz=SIZE,
        cache="ram" if is_decoded else False,
        hyp=settings,
        batch_size=BATCH,
    )

    def run() -> None:
        if not is_decoded:  # a real data set is larger than its buffer, so each file is decoded
            data.ims = [None] * len(data)
            data.buffer.clear()
        for start in range(0, len(data), BATCH):
            data.collate_fn([data[number] for number in range(start, start + BATCH)])

    return run


def detection() -> list[Race]:
    recipe = whole_recipes.OURS[whole_recipes.MOSAIC]
    collate = ea.collate(recipe, box_format="cxcywhn", min_visibility=0.1, min_size=2)

    def ours(items: list[Any]) -> None:
        for start in range(0, len(items), BATCH):
            collate(items[start : start + BATCH])

    with tempfile.TemporaryDirectory() as name:
        items = yolo_folder(Path(name))
        decoded = [(simplejpeg.decode_jpeg(path.read_bytes()), found) for path, found in items]
        races = []
        for form, own, goals in (("decoded", decoded, (1.5, 3)), ("from files", items, (1.3, 2))):
            times = raced(partial(ours, own), ultralytics_epoch(Path(name), own is decoded), IMAGES)
            races.append((f"YOLO's mosaic recipe at 640, {form}", "ultralytics", goals, times))
    return races


def classification() -> list[Race]:
    races = []
    for kind in KINDS:
        with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as kept:
            items = saved(kind, folder)
            peer = partial(from_paths, photograph_peers.of_albumentations("plain"))
            for title, cache, goals in (
                (f"Crop, flip, normalise and mix, from JPEG files ({kind})", None, (1, 1.3)),
                (f"The same from our cache ({kind})", ea.PixelCache(kept), (4, 6)),
            ):
                ours = partial(epoch, ea.collate(OURS["plain"], cache=cache), items)
                times = raced(ours, partial(epoch, peer, items), len(items))
                races.append((title, "albumentations", goals, times))
    return races


def mixing() -> list[Race]:
    images, labels = torch.rand(128, 3, 32, 32), torch.randint(mixers.CLASSES, (128,))
    races = []
    for kind in ("MixUp", "CutMix"):
        ours = partial(getattr(ea, kind)(num_classes=mixers.CLASSES), images, labels)
        times = raced(ours, mixers.mixing(kind, images, labels)["timm"], 1)
        races.append((f"{kind} of a batch of 128×3×32×32", "timm", (1, 1.5), times))
    return races


def measure() -> list[Race]:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    cv2.setNumThreads(0)
    return [*mixing(), *classification(), *detection()]


def speed_up(times: dict[str, Timing]) -> float:
    return times["theirs"].median / times["ours"].median


def main() -> None:
    rows = []
    for (work, peer, goals, times), other in zip(*in_each_malloc(measure), strict=True):
        ratios = [f"{speed_up(each):.2f}×" for each in (times, other[-1])]
        rows.append([work, times["ours"], f"{times['theirs']} ({peer})", *ratios])
        target(work, speed_up(times), *goals)
    header = ["CPU time an image", "exactaug", "Peer", "Speed-up", "With malloc as it comes"]
    packages = ("ultralytics-opencv-headless", "albumentations", "simplejpeg", "timm")
    publish("training_recipes", machine(*packages), table(header, rows))


if __name__ == "__main__":
    main()
