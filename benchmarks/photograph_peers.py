"""The other libraries' pipelines from photographs of differing sizes to a batch.

Each takes the images in its own fastest form: Pillow's for timm, tensors for torchvision, and
arrays for albumentations, whose resize is not antialiased.
"""

import io
import os
import tarfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
import simplejpeg
import timm.data
import torch
from peers import CLASSES, MEAN, STD
from PIL import Image
from torch import Tensor
from torchvision import io as tv_io
from torchvision import tv_tensors
from torchvision.transforms import v2

POLICY = "rand-m9-mstd0.5-inc1"
os.environ.update(NO_ALBUMENTATIONS_UPDATE="1", ALBUMENTATIONS_NO_TELEMETRY="1")


class Peer(NamedTuple):
    """A collate function, for items (file's bytes, label) or, with a `target`, (bytes, mask)."""

    decode: Callable[[bytes], Any]
    transform: Callable[..., Any]
    mix: Any = None

    def __call__(self, items: list[tuple[Any, Any]]) -> tuple[Tensor, Tensor]:
        images = (self.decode(each) if isinstance(each, bytes) else each for each, _ in items)
        pairs = [self.transform(image, item[1]) for image, item in zip(images, items, strict=True)]
        batch = torch.utils.data.default_collate(pairs)
        return self.mix(*batch) if self.mix else batch


def with_pillow(data: bytes) -> Image.Image:
    return Image.open(io.BytesIO(data)).convert("RGB")


def with_opencv(data: bytes) -> np.ndarray:
    return cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR_RGB)


def with_torchvision(data: bytes) -> Tensor:
    return tv_io.decode_jpeg(torch.frombuffer(bytearray(data), dtype=torch.uint8), "RGB")


def timm_options(work: str) -> dict[str, Any]:
    modern = (
        {"auto_augment": POLICY, "re_prob": 0.25, "re_mode": "pixel"} if work == "modern" else {}
    )
    return {"is_training": work != "validation", "color_jitter": 0, **modern}


def _mixer(work: str) -> Any:
    mixes = work in ("plain", "modern")
    return timm.data.Mixup(0.8, 1.0, label_smoothing=0, num_classes=CLASSES) if mixes else None


def of_timm(work: str) -> Peer:
    transform = timm.data.create_transform(224, **timm_options(work))
    return Peer(with_pillow, lambda image, label: (transform(image), label), _mixer(work))


def of_torchvision(work: str) -> Peer:
    first = [v2.RandomResizedCrop(224), v2.RandomHorizontalFlip()]
    first = [v2.Resize(256), v2.CenterCrop(224)] if work == "validation" else first
    steps = [*first, v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, STD, inplace=True)]
    if work == "modern":
        steps = [*first, v2.RandAugment(), *steps[2:], v2.RandomErasing(0.25, value="random")]
    chain = v2.Compose(steps)

    def transform(image: Tensor, other: Any) -> Any:
        return (
            chain(image, tv_tensors.Mask(other))
            if work == "segmentation"
            else (chain(image), other)
        )

    return Peer(with_torchvision, transform, _mixer(work))


def of_albumentations(work: str) -> Peer:
    import albumentations as a

    first = [a.RandomResizedCrop((224, 224)), a.HorizontalFlip()]
    first = [a.SmallestMaxSize(256), a.CenterCrop(224, 224)] if work == "validation" else first
    quiet = {} if a.__version__ < "2.1" else {"telemetry": False}
    chain = a.Compose([*first, a.Normalize(MEAN, STD), a.ToTensorV2()], **quiet)

    def transform(image: np.ndarray, other: Any) -> Any:
        if work == "segmentation":
            return tuple(chain(image=image, mask=other.numpy()).values())
        return chain(image=image)["image"], other

    return Peer(simplejpeg.decode_jpeg, transform, _mixer(work))


def turboloader_epoch(files: list[bytes], folder: str, workers: int) -> Callable[[], None]:
    """Resized crop, flip and normalise from a TAR file, with no mixing."""
    import turboloader

    with tarfile.open(path := Path(folder, f"{len(files)}.tar"), "w") as archive:
        for number, data in enumerate(files):
            (entry := tarfile.TarInfo(f"{number}.jpg")).size = len(data)
            archive.addfile(entry, io.BytesIO(data))
    options = {"output_format": "pytorch", "transform": turboloader.ImageNetNormalize()}
    loader = turboloader.DataLoader(
        str(path), batch_size=32, num_workers=workers, image_size=224, train_aug=True, **options
    )

    def epoch() -> None:
        batches: Iterator[Any] = iter(loader)
        assert sum(len(images) for images, _ in batches) == len(files)

    return epoch
