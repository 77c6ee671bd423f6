"""A round trip through the JPEG codec, which runs on the host."""

import io

import numpy as np
import simplejpeg
import torch
from PIL import Image
from torch import Tensor

from .._core.tensors import memory_format
from .pool import on_threads

LONGEST_SIDE = 65500


def recompress(images: Tensor, qualities: Tensor) -> Tensor:
    """Of grey or RGB bytes, with the chroma at half the size."""
    if images.is_meta:
        return torch.empty_like(images)
    (count, channels, height, width), levels = images.shape, qualities.round().long().tolist()
    result = torch.empty((count, height, width, channels), dtype=torch.uint8, device="cpu")
    sources, targets = images.cpu(), result.numpy()

    def one(row: int) -> None:
        # Pillow encodes: simplejpeg takes a rougher DCT below a quality of 96, whatever it is told.
        _as_picture(sources[row]).save(file := io.BytesIO(), "JPEG", quality=levels[row])
        colours = "RGB" if channels == 3 else "GRAY"
        simplejpeg.decode_jpeg(file.getbuffer(), colours, buffer=targets[row])

    on_threads(one, range(count))
    return result.permute(0, 3, 1, 2).to(images.device)


def _as_picture(image: Tensor) -> Image.Image:
    # Through DLPack, since `Tensor.numpy` would mark the user's storage as not resizable.
    planes = np.from_dlpack(image)
    if memory_format(image[None]) == torch.channels_last:
        return Image.fromarray(planes.transpose(1, 2, 0))
    bands = [Image.fromarray(plane) for plane in planes]
    return Image.merge("RGB", bands) if bands[1:] else bands[0]
