"""Every stage through every interface, beside the fastest library, in CPU time on one thread.

`python benchmarks/width.py PATTERN` prints only the cases whose `name@side` matches.
"""

import gc
import re
import statistics
import sys
import time
import warnings
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple

from width_cases import COMPETITION, INTERFACES, Case, cases

# isort: split
import albumentations as a
import cv2
import numpy as np
import torch
from harness import DATA, in_each_malloc, keep_freed_memory, machine, publish, table, target
from torchvision import tv_tensors

import exactaug as ea

COUNTS = {32: 64, 256: 64, 1024: 4, 600: 8}
"""The images in a batch, by their side."""
UNTUNED = 600
TITLES = ["One NumPy image", "A batch tensor", "A list", "With masks", "With boxes"]
TARGETS = {"batch": (2, 3), "list": (1.5, 2.5), "masks": (1.3, 2.5), "boxes": (2, 3)}
BOXES, KEYPOINTS = 8, 17
ROUNDS, SECONDS_FOR_EACH = 9, 0.35
Calls = dict[tuple[str, str], Callable[[], Any]]
"""By interface and library: a call that handles all the images."""


class Lead(NamedTuple):
    """The fastest peer's time over ours."""

    name: str
    side: int
    interface: str
    over_libraries: float
    over_all: float
    """With the bare functions among the peers."""


class Annotations(NamedTuple):
    mask: np.ndarray
    boxes: np.ndarray
    labels: np.ndarray
    keypoints: np.ndarray | None

    @staticmethod
    def of(image: np.ndarray, has_keypoints: bool) -> "Annotations":
        starts = np.arange(BOXES, dtype=np.float32)[:, None]
        boxes = (starts + np.float32([0, 0, 8, 8])) * len(image) / 16
        keypoints = np.tile(boxes[:, None, :2], (1, KEYPOINTS, 1)) if has_keypoints else None
        return Annotations(image[..., 0].astype(np.uint8) // 64, boxes, np.arange(BOXES), keypoints)


def our_calls(case: Case, images: list[np.ndarray], marks: Annotations) -> Calls:
    aug = ea.parse(case.ours) if isinstance(case.ours, str) else case.ours
    batch = torch.from_numpy(np.stack(images)).permute(0, 3, 1, 2).contiguous()
    instances = {"boxes": marks.boxes, "labels": marks.labels}
    if marks.keypoints is not None:
        instances["keypoints"] = marks.keypoints

    def collated(second: Any, **options: Any) -> Callable[[], Any]:
        return partial(ea.collate(aug, **options), [(image, second) for image in images])

    return {
        ("one", "exactaug"): lambda: [aug(image) for image in images],
        ("batch", "exactaug"): partial(aug, batch, torch.arange(len(images))),
        ("list", "exactaug"): collated(0),
        ("masks", "exactaug"): collated(marks.mask, target="masks"),
        ("boxes", "exactaug"): collated(instances),
    }


def stacked(transform: Callable[[np.ndarray], Iterable[Any]], images: list[np.ndarray]) -> Any:
    """`transform` gives an image, and its mask if it has one."""
    return [np.stack(column) for column in zip(*map(transform, images), strict=True)]


def albumentations_calls(case: Case, images: list[np.ndarray], marks: Annotations) -> Calls:
    plain = a.Compose(case.albumentations)
    formats = {"bbox_params": a.BboxParams("pascal_voc", ["labels"])}
    objects = {"bboxes": marks.boxes, "labels": marks.labels}
    if marks.keypoints is not None:
        formats["keypoint_params"] = a.KeypointParams("xy", remove_invisible=False)
        objects["keypoints"] = marks.keypoints.reshape(-1, 2)
    with_boxes = a.Compose(case.albumentations, **formats)
    transforms = {
        "list": lambda image: [plain(image=image)["image"]],
        "masks": lambda image: plain(image=image, mask=marks.mask).values(),
        "boxes": lambda image: [with_boxes(image=image, **objects)["image"]],
    }
    calls: Calls = {
        (interface, "albumentations"): partial(stacked, transform, images)
        for interface, transform in transforms.items()
    }
    calls["one", "albumentations"] = lambda: [
        np.ascontiguousarray(plain(image=image)["image"]) for image in images
    ]
    return calls


def torchvision_calls(case: Case, images: list[np.ndarray], marks: Annotations) -> Calls:
    mask = tv_tensors.Mask(marks.mask)
    boxes = tv_tensors.BoundingBoxes(marks.boxes, format="xyxy", canvas_size=marks.mask.shape)

    def transformed(image: np.ndarray, *others: Any) -> Any:
        return case.torchvision([torch.from_numpy(image).permute(2, 0, 1), *others])

    return {
        ("one", "torchvision"): lambda: [transformed(image) for image in images],
        ("list", "torchvision"): partial(stacked, transformed, images),
        ("masks", "torchvision"): partial(stacked, lambda image: transformed(image, mask), images),
        ("boxes", "torchvision"): partial(stacked, lambda it: transformed(it, boxes)[:1], images),
    }


def calls_for(case: Case, images: list[np.ndarray]) -> Calls:
    marks = Annotations.of(images[0], case.has_keypoints)
    calls = our_calls(case, images, marks)
    if case.albumentations:
        calls |= albumentations_calls(case, images, marks)
    if case.torchvision:
        calls |= torchvision_calls(case, images, marks)
    for number, function in enumerate(case.functions):
        name = f"function {number}"
        calls["one", name] = lambda function=function: list(map(function, images))
        calls["list", name] = lambda function=function: np.stack(list(map(function, images)))
    return {key: call for key, call in calls.items() if key[0] in case.interfaces}


def typical_times(calls: Calls) -> dict[tuple[str, str], float]:
    """The calls take turns, after a first one that may compile. A slow call takes only three."""
    turns: dict[tuple[str, str], list[float]] = {key: [] for key in calls}
    for call in calls.values():
        call()
    for number in range(ROUNDS):
        for key, call in calls.items():
            if number < 3 or sum(turns[key]) < SECONDS_FOR_EACH:
                start = time.process_time()
                call()
                turns[key].append(time.process_time() - start)
    return {key: statistics.median(each) for key, each in turns.items()}


def leads_of(case: Case, images: list[np.ndarray]) -> list[Lead]:
    if case.bands != 3:
        few = images[: max(len(images) // 4, 2)]
        images = [np.tile(each, case.bands)[..., : case.bands] / np.float32(255) for each in few]
    times, leads = typical_times(calls_for(case, images)), []
    for interface in case.interfaces:
        theirs = "list" if interface == "batch" else interface  # the peers have no other batch
        peers = {who: it for (way, who), it in times.items() if way == theirs and who != "exactaug"}
        libraries = [it for who, it in peers.items() if not who.startswith("function")]
        ours = times[interface, "exactaug"]
        ratios = min(libraries) / ours, min(peers.values()) / ours
        leads.append(Lead(case.name, len(images[0]), interface, *ratios))
    return leads


def measure(pattern: str = "") -> list[Lead]:
    torch.set_num_threads(1)
    cv2.setNumThreads(0)
    torch.manual_seed(0)
    warnings.simplefilter("ignore", UserWarning)  # albumentations' advice on its own arguments
    gc.freeze()
    paths = sorted((DATA / "flowers").glob("*/*.jpg"))
    leads = []
    for side, count in COUNTS.items():
        photographs = [cv2.imread(str(path), cv2.IMREAD_COLOR_RGB) for path in paths[:count]]
        images = [cv2.resize(each, (side, side)) for each in photographs]
        for case in cases(side):
            if re.search(pattern, f"{case.name}@{side}".replace("`", "")):
                own = leads_of(case, images)
                print(case.name, side, *[f"{it.over_libraries:.2f}" for it in own], flush=True)
                leads += own
    return leads


def mean(leads: Iterable[Lead], field: str = "over_libraries") -> float:
    return statistics.geometric_mean([getattr(lead, field) for lead in leads])


def cells(leads: list[Lead], field: str = "over_libraries") -> list[str]:
    each = [[lead for lead in leads if lead.interface == interface] for interface in INTERFACES]
    return [f"{mean(own, field):.2f}×" if own else "" for own in each]


def headline(leads: list[Lead]) -> list[Lead]:
    """All sizes but the untuned one, and single images from 256 pixels."""
    tuned = [lead for lead in leads if lead.side != UNTUNED]
    return [lead for lead in tuned if lead.interface != "one" or lead.side >= 256]


def summary(kept: list[Lead], as_it_comes: list[Lead]) -> str:
    rows = [
        ["**All cases**", *cells(headline(kept))],
        ["The same with malloc as it comes", *cells(headline(as_it_comes))],
        ["The same with bare functions among the peers", *cells(headline(kept), "over_all")],
    ]
    for side in sorted(COUNTS):
        rows.append([f"{side} pixels", *cells([lead for lead in kept if lead.side == side])])
    return table(["Our speed-up", *TITLES], rows)


def by_case(leads: list[Lead]) -> str:
    large = [lead for lead in leads if lead.side >= 256]
    names = dict.fromkeys(lead.name for lead in large)
    rows = [[name, *cells([lead for lead in large if lead.name == name])] for name in names]
    return table(["From 256 pixels", *TITLES], rows)


def check_targets(leads: list[Lead]) -> None:
    counted = headline(leads)
    for interface, goals in {**TARGETS, "one": (0.7, 1.2)}.items():
        target(interface, mean(lead for lead in counted if lead.interface == interface), *goals)
    batched = [lead for lead in counted if lead.interface != "one" and lead.side >= 256]
    worst = min(batched, key=lambda lead: lead.over_libraries)
    target(f"the worst batched case, {worst[:3]}", worst.over_libraries, 0.5, 0.9)
    as_list = [it for it in counted if (it.name, it.interface) == (COMPETITION, "list")]
    target(COMPETITION, mean(as_list), 1.5, 3)


def main() -> None:
    kept, as_it_comes = in_each_malloc(measure)
    packages = ("numba", "albumentations", "torchvision", "opencv-python-headless", "kornia-rs")
    publish("width", machine(*packages), summary(kept, as_it_comes))
    publish("width_by_case", by_case(kept))
    check_targets(kept)


if __name__ == "__main__":
    if sys.argv[1:]:
        keep_freed_memory()
        measure(sys.argv[1])
    else:
        main()
