"""Laying a picture that is partly transparent on white."""

import numpy as np


def on_white(pixels: np.ndarray, is_premultiplied: bool = False) -> np.ndarray:
    """For unsigned integers (H, W, C) whose last channel is the opacity. It is left out."""
    white = np.iinfo(pixels.dtype).max
    opacity = pixels[..., -1:] / white
    colours = pixels[..., :-1] if is_premultiplied else pixels[..., :-1] * opacity
    return (colours + white * (1 - opacity)).round().clip(0, white).astype(pixels.dtype)
