"""The cases of the contract suite. A new stage adds a line here, and inherits every test."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import stats

from support import oracles as o
from support.oracles import either, equal, move, nothing, over, then, uniform


class Case(NamedTuple):
    text: str
    law: Callable | None
    exact: bool
    shape: tuple = (3, 5, 7)


def shift(**options):
    return lambda x, dx, dy=0: move(x, shift=(dx, dy), **options)


FLIP = over(lambda x, flip: x[..., ::-1] if flip else x, equal(0, 1))
BRIGHTEN = over(lambda x, f: f * x, uniform(0.7, 1.3, 1))
NORMAL = o.weighted_by(stats.norm(0.3, 0.8).pdf, uniform(-8, 8, 32, 10))
FILL = np.array([0.2, 0.5, 1])[:, None, None]
SQUARE = o.erase_square(1, (0.1, 0.3), 0.25)
SIGNAL = (2, 1, 11)

CASES = [
    Case("Translate(2)", over(shift(), uniform(-2, 2, 4, 2), uniform(-2, 2, 4, 2)), True),
    Case(
        "Translate((-0.5, 1.5), Choice([0, -1.25], weights=[1, 3]), padding_mode='border')",
        over(shift(mode="border"), uniform(-0.5, 1.5, 4, 2), [(0.25, 0), (0.75, -1.25)]),
        True,
    ),
    Case("Translate(Normal(0.3, 0.8), 0)", over(shift(), NORMAL), True),
    Case(
        "Translate(LogUniform(0.5, 3), 0, padding_mode='reflection')",
        over(shift(mode="reflection"), o.weighted_by(lambda v: 1 / v, uniform(0.5, 3, 10, 12))),
        True,
    ),
    Case(
        "Translate(9, 0, padding_mode='wrap')", over(shift(mode="wrap"), uniform(-9, 9, 18)), True
    ),
    Case("Translate(9, 0)", over(shift(), uniform(-9, 9, 18)), True),
    Case(
        "Translate(0, 2, interpolation='nearest')",
        over(shift(order=0), equal(0), uniform(-2, 2, 8, 1)),
        True,
    ),
    Case("Translate(3)", over(shift(), uniform(-3, 3, 6)), True, SIGNAL),
    Case("Rotate(25)", over(lambda x, a: move(x, o.turn(a)), uniform(-25, 25)), False),
    Case(
        "Rotate(Normal(3, 8), padding_mode='mirror')",
        over(
            lambda x, a: move(x, o.turn(a), mode="mirror"),
            o.weighted_by(stats.norm(3, 8).pdf, uniform(-50, 50, 100)),
        ),
        False,
    ),
    Case("Rotate(Choice([10, -70]))", over(lambda x, a: move(x, o.turn(a)), equal(10, -70)), True),
    Case("Zoom(0.3)", over(lambda x, s: move(x, np.eye(2) * s), uniform(0.7, 1.3)), False),
    Case(
        "Zoom((1, 1.5), scale_y=(0.8, 1))",
        over(lambda x, a, b: move(x, np.diag([a, b])), uniform(1, 1.5, 10), uniform(0.8, 1, 10)),
        False,
    ),
    Case(
        "Shear(x=(0, 0.4), y=0.2)",
        over(
            lambda x, a, b: move(x, [[1, a], [b, 1]]), uniform(0, 0.4, 10), uniform(-0.2, 0.2, 10)
        ),
        False,
    ),
    Case(
        "Affine(degrees=(0, 30), translate_px=Choice([0, 1]), translate_frac=(0.1, 0.1), "
        "scale=Choice([0.8, 1.3]), shear_slope=(0.3, 0.3))",
        over(
            lambda x, a, dx, dy, s: move(
                x, o.turn(a) @ np.array([[s, 0.3 * s], [0, s]]), (dx + 0.7, dy + 0.5)
            ),
            uniform(0, 30, 20),
            equal(0, 1),
            equal(0, 1),
            equal(0.8, 1.3),
        ),
        False,
    ),
    Case("Affine(degrees=15, translate_px=1, scale=0.1)", None, False),
    Case("Perspective(distortion=0.4, p=0.75)", o.perspective(0.4, 0.75), True),
    Case("Elastic(alpha=(6, 3), sigma=0.8, fill=0.5)", None, False, (3, 3, 4)),
    Case("HorizontalFlip()", FLIP, True),
    Case("VerticalFlip(p=0.25)", either((0.75, nothing), (0.25, over(lambda x: x[:, ::-1]))), True),
    Case(
        "Rotate90()", over(lambda x, k: np.rot90(x, k, (1, 2)), equal(0, 1, 2, 3)), True, (2, 4, 4)
    ),
    Case(
        "Transpose(0.25)",
        either((0.75, nothing), (0.25, over(lambda x: x.swapaxes(1, 2)))),
        True,
        (2, 4, 4),
    ),
    Case(
        "Compose([Rotate90(), Transpose(), Resize((3, 4))])",
        over(
            lambda x, k, t: o.resize(np.rot90(x, k, (1, 2)).swapaxes(1, 1 + t), (3, 4)),
            equal(0, 1, 2, 3),
            equal(0, 1),
        ),
        True,
    ),
    Case(
        "Compose([HorizontalFlip(), Pad((1, 0, 2, 1), padding_mode='mirror')])",
        then(FLIP, over(lambda x: np.pad(x, [(0, 0), (0, 1), (1, 2)], "reflect"))),
        True,
    ),
    Case("Compose([ZoomOut((1, 2), fill=0.5), Resize((3, 4))])", None, False),
    Case(
        "GridDistortion(2, Choice([-0.4, 0.3]))",
        over(lambda x, *a: o.grid_distorted(x, a[:2], a[2:]), *[equal(-0.4, 0.3)] * 4),
        True,
    ),
    Case("OpticalDistortion(0.6)", over(o.through_a_lens, uniform(-0.6, 0.6)), False),
    Case(
        "Crop((4, 6), padding=1)",
        over(lambda x, i, j: o.crop(x, (4, 6), 1, i, j), equal(*range(4)), equal(*range(4))),
        True,
    ),
    Case("Crop(8)", over(lambda x, j: x[..., j : j + 8], equal(*range(4))), True, SIGNAL),
    Case("ResizedCrop((3, 4))", o.resized_crop((3, 4)), False),
    Case(  # most tries fail, and about half the draws take the central window
        "ResizedCrop((2, 6), scale=(0.6, 1), ratio=(0.4, 0.9))",
        o.resized_crop((2, 6), (0.6, 1), (0.4, 0.9)),
        False,
    ),
    Case("ResizedCrop(6, scale=(0.5, 1))", o.resized_signal(6, (0.5, 1)), False, SIGNAL),
    Case(
        "Crop((7, 6), pad_if_needed=True)",
        over(lambda x, i, j: o.crop(x, (7, 6), 2, i, j), equal(0, 1, 2), equal(2, 3)),
        True,
    ),
    Case("Compose([Brightness(0.3), Letterbox(6, fill=0.5), Resize(5, max_size=5)])", None, True),
    Case(
        "Compose([RandomScale(Choice([0.6, 1.5], weights=[1, 3])), Crop(4, pad_if_needed=True)])",
        then(over(o.scaled, [(0.25, 0.6), (0.75, 1.5)]), o.padded_crop(4)),
        False,
    ),
    Case(
        "Compose([RandomScale(Choice([1, 2], weights=[9, 1])), HorizontalFlip(), Resize((3, 4))])",
        then(over(o.scaled, [(0.9, 1), (0.1, 2)]), FLIP, over(lambda x: o.resize(x, (3, 4)))),
        True,
    ),
    Case(
        "Compose([Maybe(Crop(4), 0.4), Resize((3, 4))])",
        then(either((0.4, o.padded_crop(4)), (0.6, nothing)), over(lambda x: o.resize(x, (3, 4)))),
        True,
    ),
    Case("Compose([RandomScale((0.5, 2)), Crop(5, pad_if_needed=True, fill=0.5)])", None, False),
    Case("Compose([ScaleJitter(6), HorizontalFlip(), Letterbox(4), Brightness(0.3)])", None, False),
    Case("Compose([Mosaic(4, p=0.8, num_classes=3), Rotate(20), CenterCrop(4)])", None, False),
    Case("Compose([Mosaic((3, 5), num_classes=3), Letterbox(4, anchor='top_left')])", None, False),
    Case("Brightness(0.3)", BRIGHTEN, True),
    Case(
        "Contrast((0.2, 1.5))",
        over(lambda x, f: f * x + (1 - f) * o.luma(x).mean(), uniform(0.2, 1.5, 1)),
        True,
    ),
    Case(
        "Contrast(0.5)",
        over(lambda x, f: f * x + (1 - f) * x.mean(), uniform(0.5, 1.5, 1)),
        True,
        SIGNAL,
    ),
    Case(
        "Saturation(0.5)",
        over(lambda x, f: f * x + (1 - f) * o.luma(x), uniform(0.5, 1.5, 1)),
        True,
    ),
    Case(
        "Grayscale(0.25)",
        either((0.75, nothing), (0.25, over(lambda x: np.stack([o.luma(x)] * 3)))),
        True,
    ),
    Case("Hue((-0.1, 0.3))", over(o.hue, uniform(-0.1, 0.3)), False),
    Case("GaussianBlur((0.3, 1.2))", over(lambda x, s: o.blur(x, s, 4), uniform(0.3, 1.2)), False),
    Case("GaussianNoise(0.2)", o.white_noise(0.2), True),
    Case("GaussianNoise((0, 0.3))", o.white_noise(0.3 / 3**0.5), True),
    Case(
        "Baseline((-0.1, 0.3), degree=2)",
        over(lambda x, *a: x + np.polyval(a, np.linspace(-1, 1, 11)), *[uniform(-0.1, 0.3, 1)] * 3),
        True,
        SIGNAL,
    ),
    Case("PixelDropout(0.3)", o.dropout(0.3), True, (2, 2, 3)),
    Case(
        "Erase(p=0.8, scale=(0.005, 0.9), ratio=(1, 1), value=0.25)",
        o.erase_square(0.8, (0.005, 0.9), 0.25),
        True,
    ),
    Case("Erase(value=(0.1, 0.5, 0.9))", o.erase(value=(0.1, 0.5, 0.9)), True),
    Case(
        "Erase(p=0.9, scale=(0.2, 0.9), ratio=(0.8, 5))", o.erase(0.9, (0.2, 0.9), (0.8, 5)), True
    ),
    Case(
        "Normalize((0.1, 0.2, 0.3), 0.5)",
        over(lambda x: (x - np.reshape([0.1, 0.2, 0.3], (3, 1, 1))) / 0.5),
        True,
    ),
    Case(
        "Compose([GaussianNoise(0.2), Translate(1, dy=0), Brightness(0.3)])",
        then(o.white_noise(0.2), over(shift(), uniform(-1, 1, 2, 2)), BRIGHTEN),
        True,
        (2, 3, 4),
    ),
    Case(
        "Compose([HorizontalFlip(), Rotate(25), GaussianNoise(0.1), Brightness(0.3)])",
        then(
            FLIP,
            over(lambda x, a: move(x, o.turn(a)), uniform(-25, 25, 20)),
            o.white_noise(0.1),
            BRIGHTEN,
        ),
        False,
        (1, 3, 4),
    ),
    Case(
        "Compose([Erase(p=0.8, ratio=(1, 1)), Zoom(0.3), HorizontalFlip()])",
        then(
            o.erase_square(0.8, (0.02, 0.33), 0),
            over(lambda x, s: move(x, np.eye(2) * s), uniform(0.7, 1.3, 20)),
            FLIP,
        ),
        False,
        (1, 4, 5),
    ),
    Case(
        "OneOf([HorizontalFlip(), Brightness(0.3), GaussianNoise(0.2)], weights=(1, 2, 1))",
        either((0.25, FLIP), (0.5, BRIGHTEN), (0.25, o.white_noise(0.2))),
        True,
    ),
    Case("Maybe(Brightness(0.3), 0.4)", either((0.4, BRIGHTEN), (0.6, nothing)), True),
    Case(
        "Translate(1, 0, fill=(0.2, 0.5, 1))",
        over(lambda x, dx: move(x - FILL, shift=(dx, 0)) + FILL, uniform(-1, 1, 2, 2)),
        True,
    ),
    Case("Compose([GaussianNoise(0.1), Crop(5, 2, fill=0.5)])", None, True),
    Case("Rotate(20, interpolation='bicubic', fill=0.3)", None, False),
    Case("Erase(p=0.9, value='random')", None, True),
    Case("Compose([Erase(), Resize(4, interpolation='bicubic'), CenterCrop((3, 7))])", None, True),
    Case(
        "Compose([Brightness(0.5), Clamp(0.2, 0.8)])",
        over(lambda x, f: (f * x).clip(0.2, 0.8), uniform(0.5, 1.5, 400)),
        False,
    ),
    Case("Invert(0.25)", either((0.75, nothing), (0.25, over(lambda x: 1 - x))), True),
    Case("Equalize()", None, True, (1, 17, 19)),
    Case("AutoContrast()", None, True),
    Case(
        "Solarize(Choice([0.3, 0.7]))",
        over(lambda x, t: np.where(x >= t, 1 - x, x), equal(0.3, 0.7)),
        True,
    ),
    Case("Posterize((1, 3))", over(lambda x, n: np.floor(x * 2**n) / 2**n, equal(1, 2, 3)), True),
    Case("Sharpness(0.9)", None, False),
    Case("Gamma(0.5)", over(np.power, uniform(0.5, 1.5)), False),
    Case("ColorJitter(0.4, 0.4, 0.4, 0.1)", None, False),
    Case("RandAugment(interpolation='bilinear', fill=0.5)", None, True),
    Case("TrivialAugment()", None, True),
    Case("AutoAugment('svhn', interpolation='bilinear', fill=0.5)", None, True),
    Case("AugMix()", None, False),
    Case("AugMix(9, 2, 1, 0.4, False)", None, False, (1, 5, 7)),
    Case("CLAHE(Choice([1, 90, 200]), (2, 3))", None, True),
    Case("MedianBlur((1, 5))", over(o.median, equal(1, 3, 5)), True),
    Case("JPEG((20, 23))", over(o.jpeg, equal(20, 21, 22, 23)), True),
    Case("MotionBlur(4)", over(lambda x, a: o.smear(x, 4, a), uniform(-90, 90, 60)), False),
    Case(
        "MotionBlur(Choice([1, 2.5, 9]), degrees=Choice([0, 30]))",
        over(o.smear, equal(1, 2.5, 9), equal(0, 30)),
        True,
    ),
    Case(
        "Erase(0.8, (0.1, 0.3), (1, 1), 0.25, count=(1, 2))",
        either((0.2, nothing), (0.4, SQUARE), (0.4, then(SQUARE, SQUARE))),
        True,
        (2, 4, 5),
    ),
    Case("Erase(1, value='random', count=3)", None, True),
    Case("TimeMask(3, value=0.25)", o.band(-1, 3, 0.25), True),
    Case("TimeMask(20, count=2)", then(*[o.band(-1, 11, 0)] * 2), True, SIGNAL),
    Case("FrequencyMask(2, count=2, value=0.5)", then(*[o.band(-2, 2, 0.5)] * 2), True),
    Case("FrequencyMask(9, value=(0.2, 0.5, 1))", o.band(-2, 5, FILL), True),
    Case("MixUp(alpha=0.4, num_classes=3)", None, True),
    Case("CutMix(num_classes=3, pairing='derangement', p=0.7)", None, True),
    Case(
        "Compose([Translate(1), OneOf([MixUp(num_classes=3), CutMix(num_classes=3)])])", None, True
    ),
    Case("Compose([Rotate(20), CutMix(num_classes=3), Contrast(0.3)])", None, False),
]
