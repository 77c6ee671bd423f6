"""Random pipelines, replayed on other shapes and after changes. Run with NUMBA_BOUNDSCHECK=1, a
kernel that leaves its arrays raises, and the fall back to torch then fails as a warning."""

import dataclasses
import random
import warnings
from collections import Counter

import torch
from torch.nn.functional import interpolate

import exactaug as ea
from support.recipes import PARTS

OTHERS = [
    "CutMix(spatial_dims=1)",
    "CutMix(spatial_dims=3)",
    "PixelDropout(0.2)",
    "Crop((3, 5), 4)",
]
OTHERS += [
    "RandAugment(interpolation='bicubic')",
    "ColorJitter(0.5, 0.5, 0.5, 0.1)",
    "Sharpness(1)",
]
OTHERS += ["Resize(5, interpolation='bicubic')", "CenterCrop(4)", "Erase(1, value='random')"]
OTHERS += ["CLAHE((1, 300), (2, 5))", "MedianBlur(Choice([3, 13]))", "MotionBlur((1, 12))"]
OTHERS += ["JPEG((1, 100))", "Erase(1, count=(1, 3))", "AugMix()"]
random.seed(0)
torch.manual_seed(0)
warnings.simplefilter("error", RuntimeWarning)


def any_shape():
    return random.choice([1, 3]), random.choice([1, 2, 9, 9, 33]), random.choice([1, 7, 9, 9, 70])


def resize_at_random(images):
    return interpolate(images, any_shape()[1:])


def any_stage(depth=0):
    kind = random.random()
    if kind < 0.15 and depth < 2:
        inner = ea.Compose([any_stage(depth + 1) for _ in range(2)])
        return ea.Maybe(inner, 0.7, per_sample=kind < 0.1)
    return resize_at_random if kind > 0.92 else ea.parse(random.choice(PARTS + OTHERS))


def try_once():
    aug, shape = ea.Compose([any_stage() for _ in range(random.randint(1, 4))]), any_shape()
    params = aug.draw(torch.rand(5, *shape)) if random.random() < 0.6 else None
    if params and random.random() < 0.5:  # as in an old pickle, which has less to compare
        params = dataclasses.replace(params, _drawn_for=None, _format=2)
    for stage in aug.modules():
        if isinstance(stage, (ea.Crop, ea.ResizedCrop)) and random.random() < 0.4:
            stage.size = random.randint(1, 12)
    shape = random.choice([shape, (any_shape()[0], *shape[1:]), any_shape()])
    layout = random.choice([torch.contiguous_format, torch.channels_last])
    images = torch.rand(5, *shape).contiguous(memory_format=layout)
    masks = random.choice([None, torch.ones(5, *random.choice([shape, any_shape()])[1:]).long()])
    if random.random() < 0.2:
        images, params = [torch.rand(shape[0], *any_shape()[1:]) for _ in range(5)], None
    aug(images, params=params, masks=masks)


outcomes = Counter()
for _ in range(1500):
    try:
        with ea.backend() as ran:
            try_once()
        outcomes["compiled"] += "numba" in ran
    except ea.ExactAugError:
        outcomes["refused"] += 1
print(outcomes["compiled"], outcomes["refused"])
