"""What the order of the stages and differing sizes cost, on decoded images and one thread."""

import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from harness import publish, race, table, target

import exactaug as ea

FEW, MANY = 64, 256
MOSAIC = "Mosaic(64), Affine(scale=0.5), CenterCrop(64), HorizontalFlip()"
PLANNED = (
    "Crop(64, 4), HorizontalFlip()",
    "HorizontalFlip(), ResizedCrop(64)",
    "Rotate(10), ResizedCrop(64)",
    "Maybe(Rotate(10), 0.5), Letterbox(64)",
)
FALLBACK = "GaussianBlur(1), ResizedCrop(64)"


def images_of_differing_sizes(count: int, least_side: int) -> list[torch.Tensor]:
    sizes = torch.randint(least_side, least_side * 3 // 2, (count, 2)).tolist()
    return [torch.randint(256, (3, *size), dtype=torch.uint8) for size in sizes]


def python_calls(call: Callable[[], Any]) -> int:
    call()  # which may compile
    events = []
    sys.setprofile(lambda frame, event, argument: events.append(event))
    call()
    sys.setprofile(None)
    return events.count("call")


def call_for(text: str, count: int, has_boxes: bool) -> Callable[[], Any]:
    objects = {"boxes": torch.tensor([[2.0, 2, 40, 40]] * 8), "labels": torch.arange(8)}
    instances = [dict(objects) for _ in range(count)] if has_boxes else None
    return partial(ea.parse(text), images_of_differing_sizes(count, 72), instances=instances)


def calls_for_each_added_image() -> str:
    rows = []
    for text in (*PLANNED, MOSAIC, FALLBACK):
        has_boxes = text == MOSAIC
        few, many = (python_calls(call_for(text, count, has_boxes)) for count in (FEW, MANY))
        added = (many - few) / (MANY - FEW)
        rows.append([f"`{text}`" + ", with eight boxes" * has_boxes, f"{added:.0f}"])
        if text != FALLBACK:
            must, aim = (60, 20) if has_boxes else (15, 5)
            target(f"{must} calls over ours, {text}", must / added, 1, must / aim)
    return table(["Images of differing sizes", "Python calls for each added image"], rows)


def order_of_a_flip() -> str:
    rows = []
    for least_side, size in ((72, 64), (320, 224)):
        images = images_of_differing_sizes(FEW, least_side)
        flip, resize = ea.HorizontalFlip(), ea.ResizedCrop(size)
        calls = {
            "before": partial(ea.Compose([flip, resize]), images),
            "after": partial(ea.Compose([resize, flip]), images),
        }
        before, after = race(calls, rounds=21, clock=time.process_time).values()
        ratio = before.median / after.median
        rows.append([f"`ResizedCrop({size})`", before, after, f"{ratio:.2f}"])
        target(f"a flip after ResizedCrop({size}) over one before", 1 / ratio, 1 / 1.25, 1)
    return table([f"CPU time for {FEW} images", "A flip before", "A flip after", "Ratio"], rows)


def main() -> None:
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    publish("routes", calls_for_each_added_image(), order_of_a_flip())
    torch.set_num_threads(threads)


if __name__ == "__main__":
    main()
