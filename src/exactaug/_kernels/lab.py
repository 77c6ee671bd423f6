"""CIE L*a*b* of sRGB bytes, at OpenCV's precision, so that `CLAHE` counts the same levels.

The tables hold whole numbers whose sums are exact in float32, so the back ends agree to the level.
"""

import numpy as np

_XYZ = np.array(
    [[0.412453, 0.357580, 0.180423], [0.212671, 0.715160, 0.072169], [0.019334, 0.119193, 0.950227]]
)
_OF_WHITE = _XYZ / _XYZ.sum(1, keepdims=True)
_WHITE, _WEIGHT, _ROOT = 2040, 2**12, 2**15
# f(t) is the cube root above the knee, and a line below it.
KNEE, SLOPE, FOOT = 6 / 29, 108 / 841, 4 / 29
BRIGHTEST = 2**14


def _tables() -> tuple[np.ndarray, ...]:
    value, share, light = (np.linspace(0, 1, steps + 1) for steps in (255, _WHITE, BRIGHTEST))
    linear = np.where(value <= 0.04045, value / 12.92, ((value + 0.055) / 1.055) ** 2.4)
    roots = np.where(share > KNEE**3, np.cbrt(share), share / SLOPE + FOOT)
    encoded = np.where(light <= 0.0031308, light * 12.92, 1.055 * light ** (1 / 2.4) - 0.055)
    return np.rint(linear * _WHITE), np.rint(roots * _ROOT) / _ROOT, np.rint(encoded * 255)


_LINEAR, _ROOTS, _ENCODED = _tables()
LINEAR, ROOTS = _LINEAR.astype(np.float32), _ROOTS.astype(np.float32)
"""A byte's light, and f of an X, Y or Z on that scale."""
ENCODED = _ENCODED.astype(np.uint8)
"""The byte for a light from 0 to `BRIGHTEST`."""
TO_XYZ = (np.rint(_OF_WHITE * _WEIGHT) / _WEIGHT).astype(np.float32)
TO_RGB = (np.linalg.inv(_OF_WHITE) * BRIGHTEST).astype(np.float32)
# The lightness as a byte is ⌊GAIN·f(Y) + OFFSET⌋, and f(Y) is STEP times it plus FOOT.
GAIN, OFFSET, STEP = 296, 0.5 - round(16 * 2.55 * _ROOT) / _ROOT, 1 / (2.55 * 116)
