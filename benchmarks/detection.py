"""Boxes, Perspective and Elastic beside albumentations, on 640×480 photographs and one thread."""

from functools import partial
from typing import Any

import photograph_peers  # noqa: F401  (which keeps albumentations from looking for updates)

# isort: split
import albumentations as a
import torch
from harness import publish, table, target
from photographs import files, for_each, lead

import exactaug as ea

COUNT, BOXES = 16, 8
PIPELINE = "ResizedCrop(512), HorizontalFlip(), ColorJitter(0.4, 0.4, 0.4, 0.1)"
RIVALS = {
    PIPELINE: [
        a.RandomResizedCrop((512, 512)),
        a.HorizontalFlip(),
        a.ColorJitter(0.4, 0.4, 0.4, 0.1, p=1),
    ],
    "Perspective(0.5, 1)": [a.Perspective(p=1)],
    "Elastic(50, 5)": [a.ElasticTransform(50, 5, p=1)],
}


def one_by_one(chain: Any, arrays: list[Any], instances: list[dict[str, Any]]) -> None:
    results = [
        chain(image=image, bboxes=each["boxes"].numpy(), labels=each["labels"].numpy())
        for image, each in zip(arrays, instances, strict=True)
    ]
    torch.stack([torch.from_numpy(each["image"]) for each in results])


def main() -> None:
    torch.manual_seed(0)
    pictures = ea.Resize((480, 640))(files()[:COUNT]).contiguous(memory_format=torch.channels_last)
    arrays, corners = list(pictures.permute(0, 2, 3, 1).numpy()), torch.rand(COUNT, BOXES, 2) * 300
    boxes = torch.cat([corners, corners + 20 + 150 * torch.rand_like(corners)], 2)
    instances = [{"boxes": each, "labels": torch.arange(BOXES)} for each in boxes]
    with_points = [{**each, "keypoints": torch.rand(BOXES, 17, 3) * 400} for each in instances]
    rows = []
    for text, steps in RIVALS.items():
        aug, images = ea.parse(text), list(pictures) if text == PIPELINE else pictures
        chain = a.Compose(steps, a.BboxParams("pascal_voc", ["labels"]))
        generator = torch.Generator()

        def ours(
            aug: Any = aug, images: Any = images, generator: Any = generator, **options: Any
        ) -> None:
            aug(images, generator=generator.manual_seed(0), **options)

        calls = {
            "exactaug": partial(ours, instances=instances),
            "albumentations": partial(one_by_one, chain, arrays, instances),
            "alone": ours,
            "with keypoints": partial(ours, instances=with_points),
        }
        times = for_each(calls, COUNT)
        extra = times["with keypoints"].median / times["alone"].median - 1
        rows.append(
            [
                f"`{text}`",
                *list(times.values())[:2],
                f"{lead(times, 'albumentations'):.1f}×",
                f"{extra:.0%}",
            ]
        )
        target(text, lead(times, "albumentations"), 1, 2)
        target("10% over what instances add", 0.1 / max(extra, 1e-3))
    header = ["CPU time an image", "exactaug", "albumentations", "Speed-up", "Instances add"]
    publish("detection", table(header, rows))


if __name__ == "__main__":
    main()
