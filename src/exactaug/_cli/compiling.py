"""`exactaug compile`: filling the kernels' cache ahead of their first use."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

import torch

from .._core.errors import ExactAugError, InvalidArgumentError
from .._kernels.backends import backend
from .._ops.randomness import private_generator
from .._stages.parse import parse

_SAMPLES, _SIDE = 4, 512
_MASK_DTYPES = (torch.uint8, torch.int64)
USUAL_PIPELINES = (
    "ResizedCrop(256), HorizontalFlip(), RandAugment(), Erase(1, value='random')",
    "Mosaic(256), Affine(10), ColorJitter(0.1, 0.1, 0.1, 0.1), GaussianBlur(1)",
    "Rotate(10, interpolation='bicubic'), OneOf([MixUp(num_classes=2), CutMix(num_classes=2)])",
    "OneOf([Elastic(), GridDistortion(), PixelDropout(0.1), MotionBlur(3), MedianBlur((3, 7))])",
    "OneOf([CLAHE(), Contrast(0.1)])",
    "OneOf([MixUp(num_classes=2), CutMix(num_classes=2)], per_sample=False)",
    "Normalize(0.5, 0.25)",
)
"""Between them they use each kernel."""


def cache_folder() -> str:
    from .._kernels.cpu.samples import run_part  # Numba takes a while to load

    folder = run_part._cache.cache_path
    if folder is None:
        raise InvalidArgumentError(
            "No folder for the kernels' cache can be written. Name one in NUMBA_CACHE_DIR."
        )
    return folder


def compiled(texts: Sequence[str], dtypes: Sequence[torch.dtype], channels: int) -> Iterator[str]:
    """Runs each pipeline on a batch and on a list, and gives its text before it does."""
    stages = [parse(text) for text in texts]
    for text, stage in zip(texts, stages, strict=True):
        yield text
        for dtype in dtypes:
            batch = torch.zeros(_SAMPLES, channels, _SIDE, _SIDE, dtype=dtype)
            generator = private_generator(0)
            labels = torch.zeros(_SAMPLES, dtype=torch.int64)
            with backend("numba") as ran:
                for images in (batch, list(batch)):
                    stage(images, generator=generator, stack=False)
                for kind in _MASK_DTYPES:
                    with suppress(ExactAugError):  # not every pipeline takes masks, or classes
                        stage(list(batch), generator=generator, masks=list(batch[:, 0].to(kind)))
                with suppress(ExactAugError):
                    stage(batch, labels, generator=generator)
            if ran and "numba" not in ran:
                raise InvalidArgumentError("Numba cannot compile here, so nothing was cached.")
