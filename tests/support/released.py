"""What a release is asked to do, through its public names. The answers are in fixtures/c01007a.

An entry of OBJECTS makes an object and uses it. The release pickled the one and recorded the other,
so a new object and an old pickle must both give the record. RESULTS need no pickle.
"""

import contextlib
import dataclasses
import importlib
import inspect
import io
import re
import runpy
from functools import partial
from unittest import mock

import numpy as np
import torch
from own_functions import gamma, jitter, squash
from torch import nn

import exactaug as ea
from exactaug.sklearn import AugmentedRidge, AugmentedRidgeClassifier
from support import ROOT, random_images, seeded

FOLDER = ROOT / "tests" / "fixtures" / "c01007a"
MODULES = ["exactaug", "exactaug.sklearn", "exactaug.compat.timm", "exactaug.compat.torchvision"]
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
}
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
}


def assorted():
    some = [ea.Crop(3, 1), ea.Maybe(ea.Parametric(gamma, (1, 2)), 0.5), squash, ea.Erase()]
    return ea.Compose([*some, ea.MixUp(num_classes=3)])


def called(aug):
    """With whatever a stage keeps from its use."""
    aug(IMAGES, LABELS, params=aug.draw(IMAGES))
    ea.moments(aug, IMAGES, rtol=0.5)
    return aug


def use_stage(change, aug, targets=True):
    torch.manual_seed(0)  # in eval mode a plain function draws from the global generator
    found = {"repr": repr(aug), "training": aug.training, "state": list(aug.state_dict())}
    found["floats"] = aug(IMAGES, LABELS, seeded())
    found["bytes"] = aug(BYTES, generator=seeded(1))
    # MixUp cannot blend masks.
    companions = {"aligned": COMPANIONS["aligned"]} if "MixUp" in repr(aug) else COMPANIONS
    companions = companions if targets else {}
    for mode in (True, False):
        found[f"train({mode})"] = aug.train(mode)(IMAGES, LABELS, seeded(), **companions)
    if targets:
        found["moments"] = ea.moments(aug, IMAGES[:2].double(), rtol=0.01, max_nodes=2**16)
    exec(f"aug.{change}", {"aug": aug, "torch": torch})
    return found | {"changed": (repr(aug), aug.train()(BYTES, generator=seeded(1)))}


def draw(make):
    return make().draw(IMAGES, seeded())


def use_draw(make, params):
    return repr(params), make()(IMAGES, LABELS, params=params)


def use_law(text, law):
    aug = ea.Brightness(law)
    same = law == ea.parse(f"Brightness({text})").factor
    return repr(law), same, aug(IMAGES[:, :1], generator=seeded()), ea.moments(aug, X[0, :1])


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
    scores = [model.predict(X[:4]), model.predict(X[:4], views=8)]
    return found | {"repr": (repr(model), repr(model.aug)), "scores": scores}


def holder():
    return nn.ModuleDict({"aug": assorted(), "network": network()})


def use_state(state):
    module = holder()
    module["network"][1].weight.zero_()
    module.load_state_dict(state)
    return list(state), module["network"](X[:4]), module["aug"](IMAGES, generator=seeded())


def use_estimator(targets, estimator):
    rows = X.flatten(1).numpy()
    found = [repr(estimator), estimator.coef_, estimator.intercept_, estimator.alpha_]
    found += [estimator.predict(rows), estimator.score(rows, targets)]
    return found, estimator.set_params(alpha=3).fit(rows, targets).coef_


def estimator(kind, aug, targets):
    def fitted():
        return kind(aug(), shape=SHAPE).fit(X.flatten(1).numpy(), targets)

    return fitted, partial(use_estimator, targets)


def law(text):
    return lambda: ea.parse(f"Brightness({text})").factor, partial(use_law, text)


def loss(method, **options):
    model = network()[:2] if method == "exact" else network()
    aug = ea.parse("Translate(1), Brightness(0.3)")
    return ea.expected_loss(model, aug, X[:4], Y[:4], method=method, reduction="none", **options)


def operator(drawn):
    aug = ea.parse("Translate(1), Erase(0.9, value=0.3), Contrast(0.3), Normalize(0.5, 0.2)")
    params = aug.draw(X[:1, :1], seeded()) if drawn else None
    return [part.to_dense() for part in ea.operator(aug, (1, 4, 5), params)]


def pooled(text, **options):
    return ea.pooled_moments(ea.parse(text), X[:, :1], Y, **options)


LAWS = ["Uniform(0.5, 2)", "LogUniform(0.5, 2)", "Normal(1, 0.1)", "Choice([1, 2], [1, 3])"]
OBJECTS = {
    **{name: (make, partial(use_stage, change)) for name, (make, change) in PIPELINES.items()},
    **{
        f"a draw of {name}": (partial(draw, make), partial(use_draw, make))
        for name, (make, _) in PIPELINES.items()
    },
    **{text: law(text) for text in LAWS},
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
}
MIX_OPTIONS = {"pairing": "roll", "per_sample": False, "p": 0.99, "label_smoothing": 0.1}
RESULTS = {
    "mixup": lambda: ea.mixup(IMAGES, LABELS, 0.4, num_classes=3, generator=seeded()),
    "mixup with options": lambda: ea.mixup(
        BYTES.clone(),
        LABELS,
        num_classes=3,
        generator=seeded(),
        ignore_index=2,
        inplace=True,
        **MIX_OPTIONS,
    ),
    "cutmix of signals": lambda: ea.cutmix(
        IMAGES[:, 0], LABELS, num_classes=3, generator=seeded(), spatial_dims=1, **MIX_OPTIONS
    ),
    "large noise": lambda: ea.GaussianNoise(1)(torch.zeros(2, 1, 128, 128), None, seeded())[
        ..., ::32, ::32
    ],
    "pooled, exact": lambda: pooled("Translate(1), Erase(), GaussianNoise(0.1), CutMix()"),
    "pooled, in batches": lambda: pooled("HorizontalFlip(), MixUp(0.4)", mix_batch_size=5),
    "pooled, inexact": lambda: pooled("Rotate(20), Zoom(0.2)"),
    "the expected operator": lambda: operator(drawn=False),
    "a drawn operator": lambda: operator(drawn=True),
    "exact loss": lambda: loss("exact", loss="mse"),
    "quadrature loss": lambda: loss("quadrature"),
    "taylor loss": lambda: loss("taylor"),
    "sobol loss": lambda: loss("sobol", generator=seeded()),
    "random loss": lambda: loss("random", generator=seeded()),
}


def leaves(value, path="", error=0.0):
    """(what it is, its numbers, their stated relative error) for each leaf of a result."""
    if isinstance(value, ea.Moments):
        direction = random_images(1, value.mean.shape)[0] - 0.5
        names = ["exact", "mean", "variance"]
        if isinstance(value, ea.PooledMoments):
            names += ["target_mean", "target_covariance", "cross_covariance"]
        parts = {name: getattr(value, name) for name in names}
        yield from leaves(
            parts | {"product": value.covariance_product(direction)}, path, value.error
        )
    elif dataclasses.is_dataclass(value):
        yield from leaves(vars(value), f"{path}/{type(value).__name__}")
    elif isinstance(value, dict | list | tuple):
        for key, each in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(each, f"{path}/{key}", error)
    elif isinstance(value, torch.Tensor):
        numbers = value.detach().double().flatten().numpy()
        yield f"{path}: {value.dtype} {tuple(value.shape)}", numbers, error
    elif isinstance(value, np.ndarray | float) and np.asarray(value).dtype.kind == "f":
        yield f"{path}: {np.asarray(value).dtype} {np.shape(value)}", np.ravel(value), error
    else:
        yield f"{path}: {np.asarray(value).tolist()!r}", np.empty(0), 0.0


def parameters_of(function):
    """[name, kind, default] for each parameter. A required one has None for a default."""
    return [
        [name, each.kind.name, None if each.default is each.empty else repr(each.default)]
        for name, each in inspect.signature(function).parameters.items()
    ]


def signatures():
    """The parameters of each public name and method, or None for what is not called."""
    found = {}
    for module in map(importlib.import_module, MODULES):
        for name in module.__all__:
            value, path = getattr(module, name), f"{module.__name__}.{name}"
            if not isinstance(value, type):
                found[path] = parameters_of(value) if callable(value) else None
                continue
            # Errors take any arguments, and only the library makes moments.
            is_made = not issubclass(value, BaseException | ea.Moments)
            found[path] = parameters_of(value.__init__)[1:] if is_made else None
            ours = [base for base in value.__mro__ if base.__module__.startswith("exactaug")]
            for member in sorted({member for base in ours for member in vars(base)}):
                # scikit-learn writes the set_*_request methods.
                if not re.match(r"_(?!_(call|iter|getitem)__)|set_.*_request", member):
                    attribute = getattr(value, member)
                    if inspect.isroutine(attribute):
                        found[f"{path}.{member}"] = parameters_of(attribute)
                    elif isinstance(attribute, property):
                        found[f"{path}.{member}"] = None
    return found | {f"exactaug {name}": flags(name) for name in ("report", "fit", "predict")}


def flags(command):
    """A command's arguments and options, read from its help, in the form of `parameters_of`."""
    with (
        mock.patch("sys.argv", ["exactaug", command, "--help"]),
        contextlib.redirect_stdout(io.StringIO()) as printed,
        contextlib.suppress(SystemExit),
    ):
        runpy.run_module("exactaug", run_name="__main__")
    found = []
    for entry in re.findall(r"^  \S.*(?:\n   .*)*", printed.getvalue().partition("\nArg")[2], re.M):
        name, *value = entry.strip().split("  ")[0].split()
        notes = " ".join(entry.split())
        default = re.search(r"\[default: ([^;\]]*)", notes)
        default = None if "required]" in notes else default[1] if default else "None"
        kind = ("option" if value else "switch") if name[0] == "-" else "POSITIONAL_ONLY"
        found.append([name.strip("[]{}").lower(), kind, default])
    return found
