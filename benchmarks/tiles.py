"""Tiles of 13 bands and 16 bits through a usual recipe, beside albumentations on one thread."""

import os
import time
from functools import partial

import numpy as np
import torch
from harness import publish, race, table, target

import exactaug as ea

COUNT, BANDS = 16, 13
MEANS, SPREADS = [1400.0] * BANDS, [600.0] * BANDS


def ours(size: int) -> ea.Compose:
    turns = [ea.HorizontalFlip(), ea.VerticalFlip(), ea.Rotate90()]
    stages = [*turns, ea.ResizedCrop(size), ea.Normalize(MEANS, SPREADS)]
    return ea.Compose(stages, value_range=(0, 10_000))


def peers(size: int):
    os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"
    import albumentations as peer
    import cv2

    cv2.setNumThreads(0)
    turns = [peer.HorizontalFlip(), peer.VerticalFlip(), peer.RandomRotate90(p=1)]
    normalise = peer.Normalize(MEANS, SPREADS, max_pixel_value=1)
    each = peer.Compose([*turns, peer.RandomResizedCrop((size, size)), normalise])

    def batch(tiles: list[np.ndarray]) -> torch.Tensor:
        results = [torch.from_numpy(each(image=tile)["image"]) for tile in tiles]
        return torch.stack([result.permute(2, 0, 1) for result in results])

    return batch


def main() -> None:
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    rows = []
    for side, size in ((256, 224), (64, 64)):
        shape = (COUNT, side, side, BANDS)
        tiles = np.random.default_rng(0).integers(9000, size=shape, dtype=np.uint16)
        planes = torch.from_numpy(tiles).permute(0, 3, 1, 2).contiguous()
        calls = {
            "arrays": partial(ours(size), list(tiles)),
            "a tensor": partial(ours(size), planes),
            "peer": partial(peers(size), list(tiles)),
        }
        with ea.backend() as passes:
            calls["arrays"]()
        assert passes == ["numba"]
        arrays, tensor, peer = race(calls, clock=time.process_time).values()
        lead = peer.median / arrays.median
        rows.append([f"{side}×{side} to {size}×{size}", arrays, tensor, peer, f"{lead:.1f}×"])
        target(f"tiles of {side} pixels", lead, 1.5, 3)
    header = ["CPU time a batch", "exactaug", "From a tensor", "albumentations", "Speed-up"]
    publish("tiles", table(header, rows))
    torch.set_num_threads(threads)


if __name__ == "__main__":
    main()
