"""What users may have stored: each entry makes an object, and uses it.

A release pickled the one and recorded the other, in fixtures/<its commit>.
"""

from functools import partial

import torch
from own_functions import doubled, shifted
from own_stages import Lean, Scaled, Warmth
from PIL import Image
from torch import nn

import exactaug as ea
from exactaug.compat import timm, torchvision
from exactaug.sklearn import AugmentedRidgeClassifier
from support import random_images, seeded
from support.released import (
    BYTES,
    IMAGES,
    LABELS,
    SHAPE,
    X,
    Y,
    draw,
    use_draw,
    use_estimator,
    use_model,
    use_stage,
)
from support.released import OBJECTS as FIRST_OBJECTS

STAGES = {
    "Rotate(20, interpolation='bicubic', fill=0.5)": "fill = 0",
    "Resize(3), CenterCrop(2)": "stages[0].size = 4",
    "Perspective(0.6, 0.9)": "p = 1",
    "Elastic((3, 2), 1)": "alpha = 1",
    "Erase(0.9, value='random')": "p = 1",
    "ColorJitter(0.4, 0.4, 0.4, 0.1)": "hue = 0",
    "Invert(), Equalize(), AutoContrast(), Clamp(0.1, 0.9)": "stages[0].p = 1",
    "Solarize((0.4, 0.8)), Posterize((2, 5), p=0.5)": "stages[1].bits = 1",
    "Sharpness(0.9), Gamma(0.3)": "stages[1].gamma = 0.6",
    "RandAugment(1, 12)": "magnitude = 20",
    "TrivialAugment(num_magnitude_bins=3)": "interpolation = 'bilinear'",
}


def hooked():
    aug = ea.parse("Translate(1), Brightness(0.3)")
    aug[0].register_forward_hook(doubled)
    aug.note = "a user's own attribute"
    return aug


def learnt():
    degrees, low, chance = (nn.Parameter(torch.tensor(each)) for each in (10.0, 0.8, 0.3))
    stages = [ea.Rotate(degrees), ea.Brightness(ea.Uniform(low, 1.2)), ea.HorizontalFlip(chance)]
    return ea.Compose(stages)


def nested():
    inner = ea.Compose([ea.parse("HorizontalFlip(), Brightness(0.2)"), ea.Hue(0.1).eval()])
    return ea.Compose([ea.OneOf([inner, ea.Maybe(ea.Translate(1), 0.5)]), ea.parse("Crop(3)")])


PIPELINES = {text: (partial(ea.parse, text), change) for text, change in STAGES.items()} | {
    "own subclasses": (
        lambda: ea.Compose([Lean(0.3), Warmth(0.1), Scaled(9, 0.5)]),
        "stages[0].slope = 1",
    ),
    "a hook": (hooked, "stages[0].dx = 2"),
    "learnt strengths": (learnt, "stages[0].degrees = 30"),
    "nested, partly in eval mode": (nested, "stages[1].size = 2"),
    "a distribution of torch's": (
        lambda: ea.Brightness(torch.distributions.Exponential(1.0)),
        "factor = 0.2",
    ),
    "a linear function": (
        lambda: ea.Parametric(shifted, ea.Choice([0, 1]), linear=True, moves=False),
        "laws = ((2, 3),)",
    ),
    "a function that moves nothing": (lambda: ea.Function(torch.sqrt, moves=False), "moves = True"),
}
PICTURES = [
    Image.fromarray(random_images(1, (*sides, 3), torch.uint8)[0].numpy())
    for sides in ((20, 30), (25, 18))
]
TRANSFORMS = {
    "for training": {"is_training": True, "color_jitter_prob": 0.8, "gaussian_blur_prob": 0.5},
    "with RandAugment": {
        "is_training": True,
        "auto_augment": "rand-m9-mstd0.5-inc1",
        "interpolation": "random",
        "re_prob": 0.9,
        "re_mode": "pixel",
    },
    "for evaluation": {"crop_mode": "border", "crop_border_pixels": 1, "interpolation": "bicubic"},
}


def use_transform(transform):
    torch.manual_seed(0)
    return transform(PICTURES[0]), transform(PICTURES, generator=seeded())


def use_timm_mixing(mixing):
    timm.np.random.seed(0)
    if isinstance(mixing, timm.FastCollateMixup):
        return mixing(list(zip(BYTES, LABELS, strict=True)))
    return mixing(IMAGES.clone(), LABELS)


def use_torchvision_mixing(mixing):
    torch.manual_seed(0)
    return mixing(IMAGES, LABELS)


def list_pipeline():
    return ea.parse("Resize(12), Crop(8), HorizontalFlip(), CutMix(num_classes=3)")


def use_list_draw(params):
    return list_pipeline()(PICTURES, LABELS[:2], params=params)


def use_classifier(model):
    names = ("columns", "target", "value_range", "is_classifier", "views")
    found = {name: getattr(model, name) for name in names}
    return use_model(model) | found | {"probabilities": model.predict_proba(X[:4])}


def patch_model():
    model = ea.fit_linear("HorizontalFlip()", X, Y, features=ea.Patches(filters=1), views=2)
    model.classes, model.value_range = ["a", "b", "c"], [0.0, 4095.0]
    return model


def table_model():
    model = ea.fit_linear("Baseline(0.1)", X, X[:, 0, 0, 0])
    model.columns, model.target = [f"x{n}" for n in range(60)], "amount"
    return model


def use_regression(model):
    return use_model(model) | {"table": (model.columns, model.target, model.is_classifier)}


def tuned():
    images = X + Y.view(-1, 1, 1, 1) / 3
    return ea.tune(images, Y, space="HorizontalFlip(), GaussianNoise(0.1)", features="pixels")


def use_tuned(found):
    curves = [(each.name, each.strengths, each.losses, each.chosen) for each in found.curves]
    figures = found.score, found.baseline_score, found.held_out, found.left_out, found.notes
    return repr(found.augmentation), use_classifier(found.model), curves, figures


def patch_estimator():
    estimator = AugmentedRidgeClassifier(shape=SHAPE, alpha="auto", features=ea.Patches(filters=1))
    return estimator.fit(X.flatten(1).numpy(), Y.numpy())


def use_patch_estimator(estimator):
    return estimator.predict_proba(X.flatten(1).numpy()), use_estimator(Y.numpy(), estimator)[0]


def without_gradients(use):
    return torch.no_grad()(use)


MODEL_FILES = {
    "patches.safetensors": (patch_model, use_classifier),
    "table.safetensors": (table_model, use_regression),
}
OBJECTS = FIRST_OBJECTS | {
    **{
        name: (make, without_gradients(partial(use_stage, change, targets=False)))
        for name, (make, change) in PIPELINES.items()
    },
    **{
        f"a draw of {name}": (
            without_gradients(partial(draw, make)),
            without_gradients(partial(use_draw, make)),
        )
        for name, (make, _) in PIPELINES.items()
    },
    **{
        f"create_transform {name}": (partial(timm.create_transform, 8, **options), use_transform)
        for name, options in TRANSFORMS.items()
    },
    "timm's Mixup": (lambda: timm.Mixup(0.8, 1.0, num_classes=3, mode="elem"), use_timm_mixing),
    "timm's FastCollateMixup": (lambda: timm.FastCollateMixup(num_classes=3), use_timm_mixing),
    "torchvision's CutMix": (lambda: torchvision.CutMix(num_classes=3), use_torchvision_mixing),
    "a draw for a list": (lambda: list_pipeline().draw(PICTURES, seeded()), use_list_draw),
    "Patches": (lambda: ea.Patches(filters=1).fitted(X), lambda patches: patches(X[:2])),
    "LinearModel on patches": (patch_model, use_classifier),
    "LinearModel of a table": (table_model, use_regression),
    "LinearModel of a fixed ridge": (lambda: ea.fit_linear(None, X, Y, ridge=1), use_classifier),
    "Tuned": (tuned, use_tuned),
    "AugmentedRidgeClassifier on patches": (patch_estimator, use_patch_estimator),
}
