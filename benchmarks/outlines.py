"""COCO's polygons from files through large-scale jitter, and how their cost grows."""

import contextlib
import io
import json
import tempfile
import time
import tracemalloc
from functools import partial
from pathlib import Path

import numpy as np
import torch
from harness import Timing, in_each_malloc, publish, race, table, target
from torchvision import datasets
from torchvision.transforms import v2
from whole_recipes import COUNT, JITTER, OURS, photographs

import exactaug as ea

SIDES = np.array([640, 480])
OBJECTS, POINTS = 7, 24


def objects(count: int, points: int, chance: np.random.Generator) -> list[dict]:
    """Blobs from 20 to 300 pixels across."""
    found = []
    for radius in np.exp(chance.uniform(np.log(10), np.log(150), count)):
        angles = np.linspace(0, 2 * np.pi, points, endpoint=False)
        radii = radius * (0.8 + 0.2 * np.sin(3 * angles + chance.uniform(0, 6)))
        polygon = (
            chance.uniform(radius, SIDES - radius) + (radii * [np.cos(angles), np.sin(angles)]).T
        )
        box = [*polygon.min(0), *np.ptp(polygon, axis=0)]
        outline = {"bbox": box, "segmentation": [polygon.round(2).ravel().tolist()]}
        found.append(outline | {"category_id": 1, "iscrowd": 0, "area": 2 * radius**2})
    return found


def write(folder: Path) -> None:
    chance, images, annotations = np.random.default_rng(0), [], []
    for number, data in enumerate(photographs()):
        (folder / f"{number}.jpg").write_bytes(data)
        images.append({"id": number, "file_name": f"{number}.jpg", "height": 480, "width": 640})
        for each in objects(OBJECTS, POINTS, chance):
            annotations.append(each | {"id": len(annotations), "image_id": number})
    (folder / "all.json").write_text(json.dumps({"images": images, "annotations": annotations}))


def times() -> dict[str, Timing]:
    torch.set_num_threads(1)
    steps = [v2.ToImage(), v2.ScaleJitter((1024, 1024)), v2.RandomCrop(1024, pad_if_needed=True)]
    theirs = v2.Compose([*steps, v2.RandomHorizontalFlip(), v2.SanitizeBoundingBoxes()])
    collate = ea.collate(OURS[JITTER], annotations="coco")
    with tempfile.TemporaryDirectory() as name, contextlib.redirect_stdout(io.StringIO()):
        folder = Path(name)
        write(folder)
        plain = datasets.CocoDetection(folder, folder / "all.json")
        transformed = datasets.CocoDetection(folder, folder / "all.json", transforms=theirs)
        wrapped = datasets.wrap_dataset_for_transforms_v2(transformed, ["boxes", "labels", "masks"])
        rows = [(folder / f"{number}.jpg", plain[number][1]) for number in range(COUNT)]

        def torchvision() -> tuple:
            images, targets = zip(*[wrapped[number] for number in range(COUNT)], strict=True)
            return torch.stack(images), targets

        calls = {
            "torchvision's wrapped `CocoDetection`": torchvision,
            "`collate` on `CocoDetection`": lambda: collate([plain[at] for at in range(COUNT)]),
            "`collate` on paths": partial(collate, rows),
        }
        return race(calls, rounds=5, clock=time.process_time)


def growth() -> str:
    torch.set_num_threads(1)
    collate = ea.collate("Rotate(10), Letterbox(256)", annotations="coco")
    rows = []
    for count, points in ((100, 24), (1000, 24), (100, 240), (100, 2400)):
        item = (
            torch.zeros(3, 480, 640, dtype=torch.uint8),
            objects(count, points, np.random.default_rng(0)),
        )
        (timing,) = race({"ours": partial(collate, [item])}, 5, clock=time.process_time).values()
        tracemalloc.start()
        collate([item])
        rows.append(
            [
                f"{count:,}",
                f"{points:,}",
                timing,
                f"{tracemalloc.get_traced_memory()[1] / 1e6:.0f} MB",
            ]
        )
        tracemalloc.stop()
    return table(["Polygons", "Points of each", "CPU time", "NumPy's peak"], rows)


def main() -> None:
    kept, as_it_comes = in_each_malloc(times)
    peer = next(iter(kept))
    rows = []
    for name, timing in kept.items():
        leads = [each[peer].median / each[name].median for each in (kept, as_it_comes)]
        each = Timing(timing.median / COUNT, timing.spread / COUNT)
        rows.append([name, each, *[f"{lead:.1f}×" for lead in leads]])
        if name != peer:
            target(name, leads[0], 4, 8)
    header = ["", "CPU time an image", "Speed-up", "With malloc as it comes"]
    publish("outlines", table(header, rows), growth())


if __name__ == "__main__":
    main()
