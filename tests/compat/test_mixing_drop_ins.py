"""The drop-ins against the installed timm and torchvision."""

import inspect

import numpy as np
import pytest
import timm.data.mixup as timms
import torch
from support import assert_same_law, box_of, random_images, run_python
from torch.testing import assert_close
from torch.utils.data import DataLoader
from torchvision import tv_tensors
from torchvision.transforms import v2

import exactaug as ea
from exactaug.compat import timm as our_timm
from exactaug.compat import torchvision as our_v2

LABELS = torch.arange(4)
IMAGES = (60.0 * LABELS)[:, None, None, None].repeat(1, 1, 9, 12)


@pytest.fixture(autouse=True)
def _seeded_numpy():
    np.random.seed(0)


def traits(draws):
    """What tells laws apart: each sample's label, mean and box, and how draws are shared."""
    images, labels = map(torch.stack, zip(*draws, strict=True))
    boxes = box_of((images != IMAGES[: images.shape[1]]).flatten(0, 2)).view(len(images), -1)
    means, weights = images.float().mean((2, 3, 4)), labels.diagonal(dim1=1, dim2=2)
    shared = weights[:, :1] == weights[:, [1, -1]]
    mismatch = (means - labels @ (60.0 * LABELS)).round()
    return torch.cat([labels.flatten(1), means, mismatch, boxes, shared], 1).numpy()


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (getattr(our_timm, name), getattr(timms, name))
        for name in our_timm.__all__
        if name != "create_transform"
    ]
    + [(getattr(our_v2, name), getattr(v2, name)) for name in our_v2.__all__],
)
def test_signatures_agree(ours, theirs):
    def outline(function):
        function = function.__init__ if inspect.isclass(function) else function
        return [
            (p.name, p.kind, p.default) for p in inspect.signature(function).parameters.values()
        ]

    assert outline(ours)[: len(outline(theirs))] == outline(theirs)


SETTINGS = [
    {"mixup_alpha": 0.8, "cutmix_alpha": 1.5, "prob": 0.8, "switch_prob": 0.3},
    {"mixup_alpha": 0, "cutmix_alpha": 1, "correct_lam": False, "label_smoothing": 0},
    {"mixup_alpha": 0, "cutmix_minmax": (0.2, 0.8), "prob": 0.7},
]


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["batch", "pair", "elem"])
@pytest.mark.parametrize("options", SETTINGS)
def test_mixup_has_timms_law(mode, options):
    mixers = [module.Mixup(mode=mode, num_classes=4, **options) for module in (our_timm, timms)]
    assert_same_law(*(traits([mix(IMAGES.clone(), LABELS) for _ in range(1200)]) for mix in mixers))


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["batch", "pair", "elem", "half"])
def test_fast_collate_has_timms_law(mode):
    def batch():  # anew each time, since timm overwrites the samples
        return list(zip(IMAGES.byte().numpy(), range(4), strict=True))

    mixers = [
        m.FastCollateMixup(mode=mode, num_classes=4, **SETTINGS[0]) for m in (our_timm, timms)
    ]
    assert mixers[0](batch())[0].dtype == torch.uint8
    assert_same_law(*(traits([mix(batch()) for _ in range(1200)]) for mix in mixers))


@pytest.mark.parametrize("lam", [0.3, torch.tensor([[0.1], [0.5], [1.0], [0.0]])])
def test_mixup_target_is_timms(lam):
    assert_close(
        our_timm.mixup_target(LABELS, 6, lam, 0.1), timms.mixup_target(LABELS, 6, lam, 0.1)
    )
    several = (torch.rand(4, 6).round(), 6, lam, 0.1, True)
    assert_close(our_timm.mixup_target(*several), timms.mixup_target(*several))


@pytest.mark.parametrize("mode", ["batch", "pair", "elem"])
@pytest.mark.parametrize("backend", ["torch", "numba"])
def test_timm_works_in_place_also_on_odd_batches(mode, backend):
    mix = our_timm.Mixup(1, 1, mode=mode, num_classes=4, label_smoothing=0)
    for _ in range(20):
        images = IMAGES[:3].clone()
        with ea.backend(backend):
            mixed, labels = mix(images, LABELS[:3])
        assert mixed is images
        assert_close(mixed.mean((1, 2, 3)), labels @ (60.0 * LABELS))


def test_attributes_are_timms_and_are_read_on_each_call():
    mix = our_timm.Mixup(cutmix_minmax=(0.2, 0.8), num_classes=4)
    assert vars(timms.Mixup(cutmix_minmax=(0.2, 0.8), num_classes=4)) == vars(mix)
    mix.mixup_enabled = False
    images, labels = mix(IMAGES.clone(), LABELS)
    assert torch.equal(images, IMAGES)
    assert_close(labels, timms.mixup_target(LABELS, 4, 1.0, 0.1))


@pytest.mark.slow
def test_only_fast_collate_mixup_imports_timm():
    code = (
        "import sys, exactaug.compat.timm as ours; print('timm' in sys.modules)\n"
        "kind = ours.FastCollateMixup; import timm.data\n"
        "print(issubclass(kind, timm.data.FastCollateMixup))"
    )
    assert run_python("-c", code).split() == ["False", "True"]


def test_timms_loader_switches_mixing_off_in_persistent_workers():
    from timm.data.loader import PrefetchLoader

    collate = our_timm.FastCollateMixup(50, num_classes=4, label_smoothing=0)
    samples = list(zip(IMAGES.byte().numpy(), range(4), strict=True))
    inner = DataLoader(samples, 4, collate_fn=collate, num_workers=1, persistent_workers=True)
    loader = PrefetchLoader(inner, (0.5,), (0.5,), channels=1, device=torch.device("cpu"))
    assert next(iter(loader))[1].max() < 1
    loader.mixup_enabled = False
    assert torch.equal(next(iter(loader))[1], torch.eye(4))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["MixUp", "CutMix"])
def test_torchvisions_law(name):
    mixers = [getattr(module, name)(alpha=0.6, num_classes=4) for module in (our_v2, v2)]
    assert repr(mixers[0]) == repr(mixers[1])
    assert_same_law(*(traits([mix(IMAGES, LABELS) for _ in range(2000)]) for mix in mixers))


def outline(nest):
    if isinstance(nest, dict):
        return {key: outline(value) for key, value in nest.items()}
    if isinstance(nest, (list, tuple)):
        return type(nest)(map(outline, nest))
    if not isinstance(nest, torch.Tensor):
        return nest
    return type(nest), nest.shape, nest.dtype, nest is IMAGES


@pytest.mark.parametrize(
    ("inputs", "options"),
    [
        ((IMAGES, LABELS), {}),
        (([IMAGES, torch.eye(4)],), {}),
        (({"image": IMAGES, "Label": LABELS, "name": "a"},), {}),
        ((IMAGES, {"label_source": "b", "labels": LABELS}), {}),
        ((IMAGES.clone(), LABELS, IMAGES, torch.ones(4)), {}),
        ((IMAGES, LABELS, tv_tensors.Image(IMAGES), tv_tensors.Video(IMAGES[:, None])), {}),
        (({"x": IMAGES, "y": {"class": LABELS}},), {"labels_getter": lambda s: s["y"]["class"]}),
    ],
)
def test_structures_come_back_as_torchvisions(inputs, options):
    def choice(module):
        kinds = (module.MixUp, module.CutMix)
        return v2.Compose([v2.RandomChoice([kind(num_classes=4, **options) for kind in kinds])])

    for _ in range(4):
        assert outline(choice(our_v2)(*inputs)) == outline(choice(v2)(*inputs))


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        (({"x": IMAGES, "y": LABELS},), "labels_getter"),
        ((IMAGES, LABELS, tv_tensors.Mask(IMAGES)), "cannot mix a Mask"),
        ((random_images(4, (8, 8)), LABELS), r"\(4, 8, 8\)"),
        ((IMAGES, LABELS[:3]), "3 rows"),
    ],
)
def test_torchvision_names_bad_input(inputs, message):
    with pytest.raises(ea.ExactAugError, match=message):
        our_v2.CutMix(num_classes=4)(*inputs)
