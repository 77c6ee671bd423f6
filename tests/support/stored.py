"""What users may have stored: each entry makes an object, and uses it.

Each release pickled the objects that it had, into fixtures/<its commit>. One of `SETTINGS` holds
only its arguments, so it must behave as a new one does. One of `DATA` holds more, so the release
recorded its use too.
"""

import dataclasses
from functools import partial

import numpy as np
import torch
from own_functions import doubled, gamma, jitter, shifted, squash
from own_stages import Lean, Scaled, Warmth
from PIL import Image
from torch import nn

import exactaug as ea
from exactaug.compat import timm, torchvision
from exactaug.sklearn import AugmentedRidge, AugmentedRidgeClassifier
from support import random_images, seeded

SHAPE = (3, 4, 5)
IMAGES, LABELS = random_images(4, SHAPE, torch.float32), torch.tensor([0, 1, 2, 1])
BYTES = random_images(4, SHAPE, torch.uint8)
COMPANIONS = {"aligned": IMAGES[:, :1].flip(0), "masks": BYTES[:, 0].long() % 5}
X, Y = random_images(30, SHAPE, seed=1), torch.arange(30) % 3

# Each stage, and an assignment that changes what it does.
STAGES = {
    "Translate(1.5)": "dx = 0.5",
    "Translate(Normal(0.3, 0.8), Choice([0, 1], [1, 3]), padding_mode='wrap')": "dy = 2",
    "Rotate(25)": "degrees = 60",
    "Rotate(Choice([10, 70]), interpolation='nearest', padding_mode='border')": "degrees = 40",
    "Zoom(LogUniform(0.8, 1.3), padding_mode='reflection')": "scale_y = 0.2",
    "Shear(Uniform(0, 0.4), padding_mode='mirror')": "y = 0.2",
    "Affine(15, translate_px=1, translate_frac=0.1, scale=0.1, shear_slope=0.1)": "degrees = 40",
    "HorizontalFlip()": "p = 1",
    "VerticalFlip(0.7)": "p = 0",
    "Crop(4), Rotate90()": "stages[0].size = 3",
    "Crop((3, 4), 1)": "padding = 2",
    "ResizedCrop((3, 4))": "scale = (0.8, 1)",
    "Brightness(0.3)": "factor = 0.6",
    "Contrast((0.2, 1.5))": "factor = 0.1",
    "Saturation(0.5)": "factor = 0.9",
    "Grayscale(0.5)": "p = 1",
    "Hue(0.2)": "turns = 0.4",
    "Normalize((0.1, 0.2, 0.3), 0.5)": "std = 2",
    "GaussianBlur((0.3, 1.2))": "sigma = 2",
    "GaussianNoise((0, 0.3))": "sigma = 0.5",
    "Baseline(0.2, degree=2)": "degree = 1",
    "PixelDropout(0.3)": "p = 0.6",
    "Erase(0.8, value=(0.1, 0.5, 0.9))": "scale = (0.3, 0.5)",
    "MixUp(0.4, num_classes=3, label_smoothing=0.1)": "alpha = 4",
    "CutMix(num_classes=3, pairing='derangement', p=0.8)": "p = 0.2",
    "OneOf([HorizontalFlip(), Brightness(0.3), GaussianNoise(0.2)], (1, 2, 1))": (
        "weights = (0, 0, 1)"
    ),
    "Maybe(Translate(1), 0.6)": "p = 1",
    "Maybe(CutMix(num_classes=3, per_sample=False), 0.99, per_sample=False)": "stage.alpha = 9",
    "Crop(4, 1), HorizontalFlip(), Normalize(0.5, 0.2), Erase(), CutMix(num_classes=3)": (
        "stages[1].p = 1"
    ),
    "ResizedCrop(3), HorizontalFlip(), Contrast(0.4), Saturation(0.4), "
    "OneOf([MixUp(0.8, num_classes=3), CutMix(num_classes=3)])": "stages[2].factor = 0.9",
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
    "Parametric": (lambda: ea.Parametric(gamma, ea.LogUniform(0.5, 2)), "laws = ((2, 3),)"),
    "a function": (lambda: ea.Compose([ea.Translate(1), squash]), "stages[0].dx = 2"),
    "a random function": (lambda: ea.Compose([jitter, ea.Brightness(0.3)]), "stages[1].factor = 0"),
    "nested, to float64": (
        lambda: ea.Compose([ea.parse("Translate(1), Grayscale(0.5)"), ea.Hue(0)], torch.float64),
        "dtype = torch.float32",
    ),
    "already called": (lambda: called(assorted()), "stages[0].padding = 2"),
    "in eval mode": (lambda: assorted().eval(), "stages[0].size = 2"),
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


def assorted():
    some = [ea.Crop(3, 1), ea.Maybe(ea.Parametric(gamma, (1, 2)), 0.5), squash, ea.Erase()]
    return ea.Compose([*some, ea.MixUp(num_classes=3)])


def called(aug):
    """With whatever a stage keeps from its use."""
    aug(IMAGES, LABELS, params=aug.draw(IMAGES))
    ea.moments(aug, IMAGES, rtol=0.5)
    return aug


def use_stage(change, aug):
    torch.manual_seed(0)  # in eval mode a plain function draws from the global generator
    found = {"repr": repr(aug), "modes": [each.training for each in aug.modules()]}
    found |= {"state": dict(aug.state_dict()), "note": getattr(aug, "note", None)}
    found["floats"] = aug(IMAGES, LABELS, seeded())
    found["bytes"] = aug(BYTES, generator=seeded(1))
    for mode in (True, False):
        found[f"train({mode})"] = aug.train(mode)(IMAGES, LABELS, seeded())
    exec(f"aug.{change}", {"aug": aug, "torch": torch})
    # The linear function's results lie too far outside 0…1 for uint8.
    given = IMAGES if getattr(aug, "linear", False) else BYTES
    return found | {"changed": (repr(aug), aug.train()(given, generator=seeded(1)))}


def draw(make):
    return make().draw(IMAGES, seeded())


def use_draw(make, params):
    return repr(params).splitlines()[0], make()(IMAGES, LABELS, params=params)


def use_distribution(text, factors):
    aug = ea.Brightness(factors)
    same = factors == ea.parse(f"Brightness({text})").factor
    return repr(factors), same, aug(IMAGES[:, :1], generator=seeded())


def use_stream(stream):
    return repr(stream), [ea.mixup(IMAGES, None, generator=stream).lambdas for _ in range(2)]


def used_stream():
    use_stream(stream := ea.RandomStream(7))
    return stream


def mix_output():
    return ea.cutmix(IMAGES, LABELS, num_classes=3, generator=seeded(), **COMPANIONS)


def network():
    layer = nn.Linear(60, 3).double().requires_grad_(False)
    layer.weight[:], layer.bias[:] = X[:3].flatten(1) - 0.5, 0.1
    return nn.Sequential(nn.Flatten(), layer, nn.Tanh())


def use_model(model):
    names = ("weight", "bias", "ridge", "cv_error", "baseline_cv_error", "input_shape", "classes")
    found = {name: getattr(model, name) for name in names}
    scores = [model.predict(X[:4])]
    return found | {"repr": (repr(model), repr(model.aug)), "scores": scores}


def holder():
    return nn.ModuleDict({"aug": assorted(), "network": network()})


def use_state(state):
    module = holder()
    module["network"][1].weight.zero_()
    module.load_state_dict(state)
    return list(state), module["network"](X[:4])


def use_estimator(targets, estimator):
    rows = X.flatten(1).numpy()
    found = [repr(estimator), estimator.coef_, estimator.intercept_, estimator.alpha_]
    found += [estimator.predict(rows), estimator.score(rows, targets)]
    assert estimator.set_params(alpha=3).fit(rows, targets).alpha_ == 3
    return (found,)


def estimator(kind, aug, targets):
    def fitted():
        return kind(aug(), shape=SHAPE).fit(X.flatten(1).numpy(), targets)

    return fitted, partial(use_estimator, targets)


def distribution(text):
    return lambda: ea.parse(f"Brightness({text})").factor, partial(use_distribution, text)


def use_transform(transform):
    torch.manual_seed(0)
    return transform(PICTURES[0]), transform(PICTURES, generator=seeded())


def use_timm_mixing(mixing):
    np.random.seed(0)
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


def scene(height, width, seed):
    image = random_images(1, (3, height, width), torch.float32, seed)[0]
    mask = torch.zeros(1, height, width, dtype=torch.bool)
    mask[:, 2:7, 1:6] = True
    instances = {
        "boxes": torch.tensor([[1.0, 2, 6, 7]]),
        "masks": mask,
        "labels": LABELS[:1] + seed,
    }
    return image, (image[0] * 5).long(), instances


def call_arguments(form):
    """Three samples with their targets, as a batch, a list of one size, or one of three sizes."""
    sides = [(9, 12), (14, 10), (11, 11)] if form == "sizes" else [(9, 12)] * 3
    scenes = [scene(*each, seed) for seed, each in enumerate(sides)]
    images, masks, instances = map(list, zip(*scenes, strict=True))
    if form == "batch":
        images, masks = torch.stack(images), torch.stack(masks)
    return images, {"labels": LABELS[:3], "masks": masks, "instances": instances}


def hooked_scale():
    aug = ea.parse("RandomScale(0.3), Rotate(20), Crop(5)")
    for stage in aug[:2]:
        stage.register_forward_hook(doubled)
    return aug


def with_function(text):
    return ea.Compose([ea.Function(jitter, moves=False), ea.parse(text)])


# Between them, these took every way from a call to pixels that format 3 had.
ROUTES = {
    text: partial(ea.parse, text)
    for text in (
        "ResizedCrop(5), HorizontalFlip(), Brightness(0.3), MixUp(num_classes=3)",
        "Crop(5), VerticalFlip(), Erase()",
        "Resize(8), Crop(7), CenterCrop(5), Rotate(20)",
        "Resize(8), HorizontalFlip(), Crop(5)",
        "ResizedCrop(5), RandomScale(0.3), Crop(4, 1, True), Brightness(0.3)",
        "Crop(6, 2), HorizontalFlip(), CutMix(num_classes=3)",
        "HorizontalFlip(), Rotate(20), GaussianNoise(0.1), Erase(), ResizedCrop(5), Hue(0.1)",
        "Perspective(p=1), Elastic(9, 2), Maybe(Brightness(0.3), 0.5), Crop(9), Crop(5)",
        "Maybe(ResizedCrop(7), 0.5), Letterbox(6, 0.5), HorizontalFlip(), Invert()",
        "OneOf([ResizedCrop(5), Resize((5, 5))]), Rotate90()",
        "Crop(10, 1, True), HorizontalFlip(), Rotate(20), Crop(5), VerticalFlip(), Zoom(0.2)",
        "RandomScale((0.5, 2)), GaussianNoise(0.1), ColorJitter(0.4), ResizedCrop(5), Gamma(0.3)",
        "Brightness(0.3), ScaleJitter(9), Compose([VerticalFlip(), Crop(6, 0, True)]), Invert()",
        "Mosaic(5, 0.8, num_classes=3), Affine(9, scale=0.3), CenterCrop(6), HorizontalFlip()",
        "Maybe(RandomScale(0.4), 0.5), Mosaic(4, num_classes=3), CopyPaste(1, num_classes=3)",
        "OneOf([Compose([Mosaic(3, num_classes=3), Invert()]), Letterbox(6)]), Crop(5)",
        "IoUCrop(), Resize((5, 5)), HorizontalFlip()",
        "Letterbox((1, 4)), Brightness(0.3)",
        "MultiView([ResizedCrop(5), Crop(6, 2), Compose([RandomScale(0.3), Crop(4)])])",
    )
} | {
    "hooks between sizes": hooked_scale,
    "a function before a resize": partial(with_function, "ResizedCrop(5), HorizontalFlip()"),
    "a function before a scale": partial(with_function, "RandomScale(0.3), Crop(5)"),
    "eval mode between sizes": lambda: ea.parse("RandomScale(0.3), Crop(8, 1, True)").eval(),
    "eval mode before a resize": lambda: ea.parse("Rotate(9), ResizedCrop(5), Crop(4)").eval(),
}


def route_draw(make, form):
    return make().draw(call_arguments(form)[0], seeded())


def use_route_draw(make, form, params):
    images, targets = call_arguments(form)
    return make()(images, **targets, params=params)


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


MODEL_FILES = {
    "patches.safetensors": (patch_model, use_classifier),
    "table.safetensors": (table_model, use_regression),
}
DISTRIBUTIONS = [
    "Uniform(0.5, 2)",
    "LogUniform(0.5, 2)",
    "Normal(1, 0.1)",
    "Choice([1, 2], [1, 3])",
]
SETTINGS = {
    **{name: (make, partial(use_stage, change)) for name, (make, change) in PIPELINES.items()},
    **{text: distribution(text) for text in DISTRIBUTIONS},
    **{
        f"create_transform {name}": (partial(timm.create_transform, 8, **options), use_transform)
        for name, options in TRANSFORMS.items()
    },
    "timm's Mixup": (lambda: timm.Mixup(0.8, 1.0, num_classes=3, mode="elem"), use_timm_mixing),
    "timm's FastCollateMixup": (lambda: timm.FastCollateMixup(num_classes=3), use_timm_mixing),
    "torchvision's CutMix": (lambda: torchvision.CutMix(num_classes=3), use_torchvision_mixing),
}
DATA = {
    **{
        f"a draw of {name}": (partial(draw, make), partial(use_draw, make))
        for name, (make, _) in PIPELINES.items()
    },
    "RandomStream": (lambda: ea.RandomStream(7), use_stream),
    "RandomStream, used": (used_stream, use_stream),
    "MixOutput": (mix_output, lambda output: output),
    "Sensitivity": (
        lambda: ea.sensitivity(
            network(), ea.parse("HorizontalFlip(), Grayscale(0.3)"), X[:2], Y[:2]
        ),
        lambda sensitivity: sensitivity,
    ),
    "LinearModel": (
        lambda: ea.fit_linear("HorizontalFlip(), Normalize(0.5, 0.2), Crop(4), MixUp()", X, Y),
        use_model,
    ),
    "LinearModel with features": (
        lambda: ea.fit_linear("HorizontalFlip()", X, Y, ridge=0.5, features=squash),
        use_model,
    ),
    "a state dict": (lambda: holder().state_dict(), use_state),
    "AugmentedRidge": estimator(AugmentedRidge, lambda: "Translate(1)", X[:, 0, 0, :2].numpy()),
    "AugmentedRidgeClassifier": estimator(
        AugmentedRidgeClassifier, ea.CutMix, np.array(["a", "b", "c"])[Y.numpy()]
    ),
    "a draw for a list": (lambda: list_pipeline().draw(PICTURES, seeded()), use_list_draw),
    **{
        f"a draw of {name} for {form}": (
            partial(route_draw, make, form),
            partial(use_route_draw, make, form),
        )
        for name, make in ROUTES.items()
        for form in ("batch", "list", "sizes")
        if form != "list" or "Scale" in name
        if form == "sizes" or not name.startswith("Maybe(ResizedCrop")
    },
    "Patches": (lambda: ea.Patches(filters=1).fitted(X), lambda patches: patches(X[:2])),
    "LinearModel on patches": (patch_model, use_classifier),
    "LinearModel of a table": (table_model, use_regression),
    "LinearModel of a fixed ridge": (lambda: ea.fit_linear(None, X, Y, ridge=1), use_classifier),
    "Tuned": (tuned, use_tuned),
    "AugmentedRidgeClassifier on patches": (patch_estimator, use_patch_estimator),
}


def leaves(value, path=""):
    """(what it is, its numbers) for each leaf of a result."""
    if dataclasses.is_dataclass(value):
        yield from leaves(vars(value), f"{path}/{type(value).__name__}")
    elif isinstance(value, ea.Sensitivity):
        yield from leaves(value.__getstate__(), f"{path}/Sensitivity")
    elif isinstance(value, dict | list | tuple):
        for key, each in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(each, f"{path}/{key}")
    elif isinstance(value, torch.Tensor):
        yield (
            f"{path}: {value.dtype} {tuple(value.shape)}",
            value.detach().double().flatten().numpy(),
        )
    elif isinstance(value, np.ndarray | float) and np.asarray(value).dtype.kind == "f":
        yield f"{path}: {np.asarray(value).dtype} {np.shape(value)}", np.ravel(value)
    else:
        yield f"{path}: {np.asarray(value).tolist()!r}", np.empty(0)
