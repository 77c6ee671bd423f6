"""The one door: what a call or a data set gives is read here, and gets its role."""

from typing import Any

import numpy as np
from torch import Tensor

from ..._core.errors import InvalidArgumentError, InvalidImageSizeError
from ..._core.pictures.picture import Picture, is_picture
from ..targets.looks import torchvision_type
from .calls import CallTargets
from .clips import read_clips
from .inputs import Input, Recipient
from .listed import ListInput


def read_input(images: Any, pipeline: Recipient, targets: CallTargets | None = None) -> Input:
    """A pipeline that mixes takes a tensor of three axes for a batch."""
    targets = targets or CallTargets()
    if type(images) is not Tensor:
        first = images[0] if isinstance(images, (list, tuple)) and images else images
        if torchvision_type(first) == "Video":
            return read_clips(images, pipeline, targets)
    if isinstance(images, Tensor):
        return Input(images, targets, images.ndim == 3 and not pipeline._mixers())
    is_single = isinstance(images, (np.ndarray, Picture)) or is_picture(images)
    if is_single and pipeline._mixers():
        raise InvalidImageSizeError("A pipeline that mixes takes no single image. Pass a list.")
    if is_single or isinstance(images, (list, tuple)):
        return ListInput(images, pipeline, targets, is_single)
    raise InvalidArgumentError(
        f"images is of type {type(images).__name__}. Pass a torch.Tensor, batch first, or a list "
        "of tensors, arrays, Pillow images, files' bytes or paths. For rows, use ea.collate."
    )
