"""Land cover from 16-bit TIFF tiles of six bands, with every number in the sensor's own counts.

The tiles are made up here, so nothing is downloaded. As in Sentinel-2's products, a count of 10,000
is a reflectance of 1.
"""

import tempfile
from pathlib import Path

import numpy as np
import tifffile
import torch
from scenes import options, train
from scipy.ndimage import gaussian_filter
from torch import nn
from torch.utils.data import DataLoader

import exactaug as ea

# Blue, green, red, near infrared and two bands of short-wave infrared.
COUNTS = {
    "soil": (1200, 1500, 1900, 2600, 3300, 2800),
    "water": (700, 600, 400, 200, 100, 80),
    "forest": (400, 700, 450, 3400, 1600, 700),
}
MEANS = (770, 930, 920, 2070, 1670, 1190)
SPREADS = (350, 420, 710, 1400, 1330, 1180)
IGNORED, BATCH = 255, 4


def recipe(size: int) -> ea.Compose:
    stages = [
        ea.HorizontalFlip(),
        ea.Rotate90(),
        ea.ResizedCrop(size, scale=(0.4, 1)),
        ea.Maybe(ea.Rotate(20), 0.5),
        ea.Brightness(0.1),
        ea.GaussianNoise(0.005),  # a share of the range: 20 counts
        ea.Normalize(MEANS, SPREADS),
    ]
    return ea.Compose(stages, value_range=(0, 4000))


def tile(folder: Path, number: int, side: int) -> tuple[Path, Path]:
    """The files of one tile's bands, and of its classes."""
    chance = np.random.default_rng(number)
    fields = gaussian_filter(chance.normal(size=(len(COUNTS), side, side)), (0, *[side / 10] * 2))
    classes = fields.argmax(0).astype(np.uint8)
    counts = np.array(list(COUNTS.values()))[classes]
    counts = counts * chance.normal(1, 0.08, counts.shape)
    paths = folder / f"{number}.tif", folder / f"{number}-classes.tif"
    layout = {"photometric": "minisblack", "planarconfig": "contig", "compression": "zlib"}
    tifffile.imwrite(paths[0], counts.round().astype(np.uint16), **layout)
    tifffile.imwrite(paths[1], classes)
    return paths


def main(size: int, steps: int, out: str) -> list[float]:
    torch.manual_seed(0)
    model = nn.Sequential(
        nn.Conv2d(len(MEANS), 16, 3, padding=1), nn.ReLU(), nn.Conv2d(16, len(COUNTS), 1)
    )
    optimiser = torch.optim.Adam(model.parameters(), 0.02)
    loss = nn.CrossEntropyLoss(ignore_index=IGNORED)
    with tempfile.TemporaryDirectory() as folder:
        data = [tile(Path(folder), number, size * 5 // 4) for number in range(BATCH * steps)]
        reading = {"target": "masks", "mask_fill": IGNORED}
        collate = ea.collate(recipe(size), **reading)
        loader = DataLoader(data, BATCH, shuffle=True, collate_fn=collate)
        losses = train(optimiser, loader, lambda tiles, masks: loss(model(tiles), masks.long()))
        ea.preview(recipe(size), data[:BATCH], **reading).save(out)
    print(f"A preview of the first band is in {out}.")
    return losses


if __name__ == "__main__":
    main(**options(__doc__, 192, "satellite_tiles.png"))
