"""Whole recipes for detection and segmentation, on 640×480 photographs and one thread."""

import itertools
import random
import sys
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import photograph_peers  # noqa: F401  (which keeps albumentations from looking for updates)

# isort: split
import albumentations as a
import cv2
import numpy as np
import torch
from harness import Timing, isolated, publish, race, resident, table, target
from photographs import files
from torchvision import io, tv_tensors
from torchvision.transforms import v2

import exactaug as ea

COUNT, OBJECTS = 16, 8
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
SEGMENTATION = "Scale, pad, crop to 512, flip and normalise, with a mask"
MOSAIC = "Mosaic at 640, affine, flip and HSV, with eight boxes an image"
JITTER = "Large-scale jitter to 1,024, with eight instance masks"
OURS = {
    SEGMENTATION: "RandomScale((0.5, 2)), Crop(512, pad_if_needed=True), HorizontalFlip(), "
    f"Normalize({MEAN}, {STD})",
    MOSAIC: f"Mosaic(640, fill={114 / 255}), Affine(scale=0.5, translate_frac=0.05, "
    f"fill={114 / 255}), CenterCrop(640), HorizontalFlip(), ColorJitter(0.4, 0, 0.7, 0.015)",
    JITTER: "ScaleJitter(1024), Crop(1024, pad_if_needed=True), HorizontalFlip()",
}
TARGETS = {SEGMENTATION: (1.5, 3), MOSAIC: (1.5, 3), JITTER: (3, 6)}


def photographs() -> list[bytes]:
    return [
        bytes(io.encode_jpeg(each, 90).numpy()) for each in ea.Resize((480, 640))(files()[:COUNT])
    ]


def targets_for(work: str, objects: int = OBJECTS) -> Any:
    corners = torch.randint(300, (objects, 2))
    boxes = torch.cat([corners, corners + torch.randint(20, 170, (objects, 2))], 1)
    masks = torch.zeros(objects, 480, 640, dtype=torch.uint8)
    for mask, (left, top, right, bottom) in zip(masks, boxes.tolist(), strict=True):
        mask[top:bottom, left:right] = 1
    if work == SEGMENTATION:
        return masks.sum(0, dtype=torch.uint8)
    found = {"boxes": boxes.float(), "labels": torch.arange(objects)}
    return found | ({"masks": masks} if work == JITTER else {})


def ours(work: str) -> Callable[..., Any]:
    role = "masks" if work == SEGMENTATION else "labels"
    return ea.collate(OURS[work], target=role, mask_fill=255)


def as_array(image: Any) -> np.ndarray:
    if isinstance(image, bytes):
        return cv2.imdecode(np.frombuffer(image, np.uint8), cv2.IMREAD_COLOR_RGB)
    return image


def stacked(arrays: list[np.ndarray]) -> torch.Tensor:
    return torch.stack([torch.from_numpy(each).permute(2, 0, 1) for each in arrays])


def segmentation(chain: Any, items: list[Any]) -> Any:
    results = [chain(image=as_array(image), mask=mask.numpy()) for image, mask in items]
    masks = torch.stack([torch.from_numpy(each["mask"]) for each in results])
    return stacked([each["image"] for each in results]), masks


def mosaic(chain: Any, items: list[Any]) -> Any:
    """In OpenCV, with each file decoded once. The flip and the colours are albumentations'."""
    arrays, results = [as_array(image) for image, _ in items], []
    for own in range(len(items)):
        canvas, boxes = np.full((1280, 1280, 3), 114, np.uint8), []
        x, y = random.randint(320, 960), random.randint(320, 960)
        chosen = [own, *random.sample(range(len(items)), 3)]
        for (top, left), at in zip(
            itertools.product((y - 480, y), (x - 640, x)), chosen, strict=True
        ):
            part = arrays[at][max(-top, 0) : 1280 - top, max(-left, 0) : 1280 - left]
            canvas[max(top, 0) :, max(left, 0) :][: len(part), : part.shape[1]] = part
            boxes.append(items[at][1]["boxes"].numpy() + np.array([left, top] * 2))
        scale = random.uniform(0.5, 1.5)
        shift = 320 - 640 * scale + np.random.default_rng().uniform(-64, 64, 2)
        matrix = np.column_stack([np.eye(2) * scale, shift])
        image = cv2.warpAffine(canvas, matrix, (640, 640), borderValue=(114,) * 3)
        moved = (np.concatenate(boxes) * scale + np.tile(shift, 2)).clip(0, 640)
        moved = moved[(moved[:, 2:] > moved[:, :2] + 1).all(1)]
        results.append(chain(image=image, bboxes=moved))
    return stacked([each["image"] for each in results])


def jitter(chain: Any, items: list[Any]) -> Any:
    results = []
    for image, found in items:
        if isinstance(image, bytes):
            pixels = io.decode_jpeg(torch.from_numpy(np.frombuffer(image, np.uint8).copy()))
        else:
            pixels = torch.from_numpy(image).permute(2, 0, 1)
        boxes = tv_tensors.BoundingBoxes(found["boxes"], format="XYXY", canvas_size=(480, 640))
        results.append(
            chain(pixels, found | {"boxes": boxes, "masks": tv_tensors.Mask(found["masks"])})
        )
    return torch.stack([image for image, _ in results]), results


def peer(work: str) -> tuple[str, Callable[..., Any]]:
    if work == SEGMENTATION:
        crop = a.RandomCrop(512, 512, pad_if_needed=True, fill_mask=255)
        steps = [a.RandomScale((-0.5, 1), p=1), crop, a.HorizontalFlip(), a.Normalize(MEAN, STD)]
        return "albumentations", partial(segmentation, a.Compose(steps))
    if work == MOSAIC:
        steps = [a.HorizontalFlip(), a.HueSaturationValue(3, 70, 40, p=1)]
        return "OpenCV and albumentations", partial(
            mosaic, a.Compose(steps, a.BboxParams("pascal_voc"))
        )
    crop = v2.RandomCrop(1024, pad_if_needed=True)
    steps = [
        v2.ScaleJitter((1024, 1024)),
        crop,
        v2.RandomHorizontalFlip(),
        v2.SanitizeBoundingBoxes(),
    ]
    return "torchvision", partial(jitter, v2.Compose(steps))


def memory(work: str, count: int, objects: int) -> tuple[float, float]:
    """GB: the result, and the peak that the call adds."""
    torch.set_num_threads(1)
    data, found, collate = photographs(), targets_for(work, objects), ours(work)
    collate([(data[0], targets_for(work))] * 2)
    items, before = [(data[at % COUNT], found) for at in range(count)], resident(restart_peak=True)
    images, results = collate(items)
    tensors = [results] if work == SEGMENTATION else [t for each in results for t in each.values()]
    return sum(each.nbytes for each in [images, *tensors]) / 1e9, resident("VmHWM") - before


def times() -> str:
    torch.set_num_threads(1)
    cv2.setNumThreads(0)
    data, rows = photographs(), []
    for work in OURS:
        (name, theirs), found = peer(work), [targets_for(work) for _ in data]
        for form, images in (("decoded", list(map(as_array, data))), ("files", data)):
            items = list(zip(images, found, strict=True))
            calls = {"ours": partial(ours(work), items), "theirs": partial(theirs, items)}
            timings = race(calls, rounds=5, clock=time.process_time).values()
            own, other = (Timing(each.median / COUNT, each.spread / COUNT) for each in timings)
            rows.append([work, form, own, f"{other} ({name})", f"{other.median / own.median:.1f}×"])
            target(f"{work}, {form}", other.median / own.median, *TARGETS[work])
    return table(["CPU time an image", "From", "exactaug", "Peer", "Speed-up"], rows)


def peaks() -> str:
    rows = []
    for work, count, objects in [*[(each, 10 * COUNT, OBJECTS) for each in OURS], (JITTER, 2, 500)]:
        sizes = isolated(memory, work, count, objects)[0]
        title = f"{work.partition(', with')[0]}: {count} files with {objects} objects each"
        rows.append([title, *[f"{1e3 * each:,.0f} MB" for each in sizes]])
    return table(["Memory", "The result", "Added at the peak"], rows)


def main(parts: Sequence[str] = ()) -> None:
    for name, measure in (("times", times), ("peaks", peaks)):
        if name in parts or not parts:
            publish(f"whole-recipe-{name}", measure())


if __name__ == "__main__":
    main(sys.argv[1:])
