"""Statistics of bytes, with no floats made of them."""

import numpy as np
import torch
from torch import Tensor

from ..._core.tensors import memory_format
from .host import kernel, memory
from .lanes import WIDE
from .scratch import span
from .threads import in_parallel


def channel_means(images: Tensor) -> Tensor:
    (count, channels, height, width), layout = images.shape, memory_format(images)
    depth = channels if layout == torch.channels_last else 1
    planes = memory(
        images.contiguous(memory_format=layout), count * channels // depth, height * width * depth
    )
    sums = np.zeros((len(planes), depth))
    in_parallel(_add_up, len(planes), planes.size // 4, sums, planes)
    return torch.from_numpy(sums.reshape(count, channels) / (255 * height * width))


@kernel
def _add_up(sums: np.ndarray, planes: np.ndarray, start: int, stop: int) -> None:
    """Lane by lane, where each lane keeps to one channel. 32 bits hold the sums of 2²⁸ values."""
    depth = sums.shape[1]
    lanes = np.empty(4 * WIDE * depth, np.uint32)
    for number in range(start, stop):
        plane = planes[number]
        for lane in range(len(lanes)):
            lanes[lane] = 0
        for first in range(0, len(plane), len(lanes)):
            run = span(plane, first, min(len(lanes), len(plane) - first))
            for lane in range(len(run)):
                lanes[lane] += run[lane]
        for channel in range(depth):
            total = 0
            for lane in range(channel, len(lanes), depth):
                total += lanes[lane]
            sums[number, channel] = total
