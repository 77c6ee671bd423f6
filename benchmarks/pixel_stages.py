"""Stages that change pixels, each beside its peer, on 640×480 photographs and one thread."""

from functools import partial
from typing import Any

import photograph_peers  # noqa: F401  (which keeps albumentations from looking for updates)

# isort: split
import albumentations as a
import torch
from harness import publish, table, target
from photographs import files, for_each, lead
from torchvision.transforms import v2

import exactaug as ea

COUNT = 16
RIVALS = {
    "CLAHE()": a.CLAHE((2, 2), p=1),
    "MedianBlur(3)": a.MedianBlur((3, 3), p=1),
    "MedianBlur(5)": a.MedianBlur((5, 5), p=1),
    "MedianBlur(7)": a.MedianBlur((7, 7), p=1),
    "JPEG((50, 95))": a.ImageCompression(quality_range=(50, 95), p=1),
    "MotionBlur((3, 7))": a.MotionBlur((3, 7), p=1),
    "MotionBlur(15)": a.MotionBlur((15, 15), p=1),
    "Erase(1, (0.01, 0.04), count=4)": a.CoarseDropout((4, 4), (0.1, 0.2), (0.1, 0.2), p=1),
    # albumentations has no policies.
    "AutoAugment()": v2.AutoAugment(),
    "AugMix()": v2.AugMix(),
}


def one_by_one(rival: Any, pictures: torch.Tensor) -> None:
    """Not stacked into a batch, which would only add to the peer's time."""
    if isinstance(rival, v2.Transform):
        for picture in pictures:
            rival(picture)
    else:
        for array in pictures.permute(0, 2, 3, 1).numpy():
            rival(image=array)


def main() -> None:
    torch.manual_seed(0)
    pictures = ea.Resize((480, 640))(files()[:COUNT]).contiguous(memory_format=torch.channels_last)
    rows = []
    for text, rival in RIVALS.items():
        calls = {
            "exactaug": partial(ea.parse(text), pictures),
            "peer": partial(one_by_one, rival, pictures),
        }
        times, library = for_each(calls, COUNT, rounds=5), type(rival).__module__.partition(".")[0]
        peer = f"{library}' `{type(rival).__name__}`".replace("n' ", "n's ")
        rows.append([f"`{text}`", *times.values(), f"{lead(times, 'peer'):.1f}×", peer])
        target(text, lead(times, "peer"), 0.8, 1)
    header = ["CPU time an image", "exactaug", "Peer", "Speed-up", "The peer"]
    publish("pixel_stages", table(header, rows))


if __name__ == "__main__":
    main()
