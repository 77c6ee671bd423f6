"""The fused CPU kernels against plain torch."""

import numba
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from support import quick, random_images, run_python, seeded
from support.recipes import PARTS, assert_matches_torch
from torch.testing import assert_close

import exactaug as ea
from exactaug._kernels.cpu.team import compute_fingerprint
from exactaug._kernels.cpu.threads import in_parallel

KINDS = {
    "flip": ("HorizontalFlip", "VerticalFlip"),
    "turn": ("Rotate90",),
    "window": ("Crop(7)",),
    "warp": ("Affine", "Crop(7, 2)"),
    "nearest": ("Rotate(", "Translate"),
    "filter": ("ResizedCrop", "GaussianBlur"),
    "colour": ("Brightness", "Saturation", "Hue", "Grayscale", "Normalize"),
    "contrast": ("Contrast",),
    "erase": ("Erase",),
    "mix": ("MixUp", "CutMix", "OneOf", "Maybe"),
    "noise": ("GaussianNoise",),
}
BEFORE_ERASE = set(KINDS) - {"erase", "mix", "noise"}
MOVES = BEFORE_ERASE - {"colour", "contrast"}
# A stage joins a pass that so far holds only these kinds.
MAY_FOLLOW = {
    **dict.fromkeys(["nearest", "filter", "noise"], frozenset()),
    "flip": BEFORE_ERASE,
    "erase": BEFORE_ERASE | {"late blur"},
    "late blur": MOVES,
    **dict.fromkeys(["turn", "window"], BEFORE_ERASE - {"filter"}),
    **dict.fromkeys(["colour", "mix"], BEFORE_ERASE | {"erase", "late blur"}),
    "warp": {"flip", "turn"},
    "contrast": {"flip", "turn", "colour", "contrast"},
}


def count_passes(parts):
    """A choice among mixings is one mix whichever it takes, so no draw changes the count."""
    passes = []
    for part in parts:
        (kind,) = (kind for kind, starts in KINDS.items() if part.startswith(starts))
        if part.startswith("GaussianBlur") and passes and passes[-1] <= MOVES:
            kind = "late blur"
        if passes and passes[-1] <= MAY_FOLLOW[kind]:
            passes[-1].add(kind)
        else:
            passes.append({kind})
    return len(passes)


@pytest.mark.slow
@settings(quick, max_examples=400)
@given(
    parts=st.lists(st.sampled_from(PARTS), min_size=1, max_size=5),
    channels=st.sampled_from([1, 3]),
    dtype=st.sampled_from([torch.uint8, torch.float32]),
    layout=st.sampled_from([torch.contiguous_format, torch.channels_last]),
)
def test_fusing_changes_nothing_but_round_off(parts, channels, dtype, layout):
    torch.manual_seed(len(parts))
    images = random_images(7, (channels, 9, 9), dtype).contiguous(memory_format=layout)
    ran = assert_matches_torch(ea.Compose(map(ea.parse, parts), torch.float32), images, "numba")
    assert len(ran) == count_passes(parts)
    # So little noise is drawn as values, which torch adds.
    assert ran.count("torch") == sum(part.startswith("GaussianNoise") for part in parts)


@pytest.mark.slow
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("shape", [(2, 33, 70), (3, 9, 64), (5, 1, 300), (9, 64, 1), (4, 150, 130)])
@pytest.mark.usefixtures("several_threads")
def test_other_channel_counts_and_threads(shape, layout):
    images = random_images(9, shape, torch.float32).contiguous(memory_format=layout)
    for text in ("Affine(40, translate_px=9, scale=0.5), Erase(), MixUp()", "GaussianBlur(2)"):
        assert_matches_torch(ea.parse(text), images, "numba")
    for text in ("ResizedCrop(20)", "GaussianBlur(1)"):
        aug = ea.parse(f"{text}, HorizontalFlip(), VerticalFlip(), Normalize(0.5, 2), CutMix()")
        assert_matches_torch(aug, images, "numba")


@numba.njit(nogil=True)
def visit(visits, scratch_size, start, stop):
    scratch = np.empty(scratch_size, visits.dtype)
    scratch[0] = 1
    visits[start:stop] += scratch[:1]


def test_numba_tells_long_tuples_of_arguments_apart():
    array = np.zeros((2, 2))
    assert compute_fingerprint((array,) * 8).count(compute_fingerprint(array)) == 8


@pytest.mark.slow
@pytest.mark.parametrize("team", [1, 2, 5])
def test_threads_take_every_item_once_and_report_failure(team):
    before = torch.get_num_threads()
    torch.set_num_threads(team)
    try:
        for visits in (np.zeros(3, np.int32), np.zeros(101), np.zeros(202)[::2]):
            in_parallel(visit, len(visits), 10**9, visits, 1)
            assert (visits == 1).all()
        with pytest.raises(MemoryError):
            in_parallel(visit, len(visits), 10**9, visits, 2**55)
    finally:
        torch.set_num_threads(before)


@pytest.mark.parametrize(
    "text",
    [
        "Affine(15, scale=0.1), Normalize(0.5, 0.2), CutMix()",
        "Crop(8, 2), HorizontalFlip(), Hue(0.1), Erase(), Normalize(0.5, 0.2), MixUp()",
        "ResizedCrop(8), HorizontalFlip(), Brightness(0.2), Normalize(0.5, 0.2), Erase(), CutMix()",
        "HorizontalFlip(), Contrast(0.2), OneOf([MixUp(), CutMix()])",
    ],
)
def test_a_recipe_is_one_pass(text):
    images = random_images(4, (3, 8, 8), torch.uint8)
    with ea.backend() as ran:
        ea.parse(text)(images)
    assert ran == ["numba"]


def test_gradients_and_a_forced_back_end_fall_to_torch():
    with ea.backend() as with_gradients:
        ea.Rotate(5)(torch.rand(2, 1, 4, 4, requires_grad=True))
    with ea.backend("torch") as forced:
        ea.Rotate(5)(torch.rand(2, 1, 4, 4))
    assert with_gradients == forced == ["torch"]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_every_half_precision_value_is_read_and_rounded_as_torch_does(dtype):
    every = torch.arange(-(2**15), 2**15, dtype=torch.int16).view(dtype).reshape(1, 1, 256, 256)
    exactly = {"rtol": 0, "atol": 0, "equal_nan": True}
    assert_close(
        ea.Compose([ea.HorizontalFlip(1)], torch.float32)(every), every.float().flip(3), **exactly
    )
    ties = (every.float() / 2 + every.roll(1).float() / 2) * torch.tensor(
        [1, 1 + 1e-7, 1 - 1e-7, 1.7]
    )[:, None, None]
    assert_close(ea.Compose([ea.HorizontalFlip(1)], dtype)(ties), ties.flip(3).to(dtype), **exactly)


@pytest.mark.slow
@pytest.mark.usefixtures("several_threads")
def test_large_noise_is_normal_independent_and_the_same_on_any_threads():
    def noise(seed):
        return ea.GaussianNoise(1)(torch.zeros(9, 1, 499, 499), generator=seeded(seed)).flatten()

    values, threads = noise(0), torch.get_num_threads()
    assert stats.kstest(values, "norm").pvalue > 1e-4
    assert (
        stats.binomtest(int((values.abs() > 4).sum()), len(values), 2 * stats.norm.sf(4)).pvalue
        > 1e-4
    )
    for other in (noise(1), values.roll(1), values.roll(len(values) // 2 + 1)):
        for power in (1, 2):
            assert stats.pearsonr(values**power, other**power).pvalue > 1e-4
    torch.set_num_threads(1)
    try:
        assert torch.equal(noise(0), values)
    finally:
        torch.set_num_threads(threads)


@pytest.mark.slow
@pytest.mark.usefixtures("several_threads")
def test_batches_past_two_to_the_31_elements():
    count = 2**31 // 2**20 + 2
    images = torch.empty(count, 1, 1024, 1024, dtype=torch.uint8)
    images[:] = (torch.arange(count) % 251).byte()[:, None, None, None]
    for text in ("CutMix(pairing='flip')", "HorizontalFlip(), MixUp(pairing='flip')"):
        mixed, labels = ea.parse(text)(images, images[:, 0, 0, 0].float())
        assert_close(mixed[-3:].float().mean((1, 2, 3)), labels[-3:], rtol=0, atol=0.51)
        del mixed


@pytest.mark.slow
def test_kernels_work_where_no_cache_can_be_written():
    code = (
        "import torch, exactaug as ea, numba.core.caching as caching\n"
        "caching.CacheImpl._locator_classes = []\n"
        "with ea.backend() as ran: ea.MixUp()(torch.rand(4, 3))\n"
        "print(ran)"
    )
    assert run_python("-c", code).strip() == "['numba']"


BLUR, JITTER = "GaussianBlur((0.1, 3))", "ColorJitter(0.4, 0.4, 0.4, 0.1)"
CHOICES = [
    f"Maybe({JITTER}, 0.8), Grayscale(0.5), Maybe({BLUR}, 0.5), Normalize(0.4, 0.5)",
    f"{BLUR}, Invert()",
    f"OneOf([{BLUR}, Compose([Grayscale(0.7), Invert()]), Maybe({JITTER}, 0.5)])",
    f"Maybe({BLUR}, 0.9, per_sample=False), Erase(0.5), CutMix(num_classes=16)",
]


@pytest.mark.slow
@pytest.mark.parametrize("choices", CHOICES)
@settings(quick, max_examples=12)
@given(
    sides=st.tuples(st.integers(2, 70), st.integers(2, 70)),
    size=st.tuples(st.integers(2, 70), st.integers(2, 70)),
    how=st.sampled_from(["bilinear", "bicubic"]),
    channels=st.sampled_from([1, 3]),
    layout=st.sampled_from([torch.contiguous_format, torch.channels_last]),
)
def test_choices_and_a_blur_join_the_pass_of_a_resize(choices, sides, size, how, channels, layout):
    aug = ea.parse(f"ResizedCrop({size}, interpolation={how!r}), HorizontalFlip(), {choices}")
    images = torch.randint(256, (16, channels, *sides), dtype=torch.uint8)
    ran = assert_matches_torch(aug, images.contiguous(memory_format=layout), "numba", 2e-5)
    assert ran == ["numba"]


@pytest.mark.parametrize("shape", [(2, 1, 40), (1, 40, 1), (5, 3, 33)])
def test_a_chosen_blur_takes_signals_and_any_channels(shape):
    aug = ea.Compose([ea.Maybe(ea.GaussianBlur((0.1, 3)), 0.5)])
    assert assert_matches_torch(aug, torch.rand(16, *shape), "numba") == ["numba"]


@pytest.mark.parametrize(
    "text",
    [
        "HorizontalFlip(), Rotate90(), VerticalFlip(), ResizedCrop((5, 8)), HorizontalFlip()",
        "Rotate90(), Resize((14, 6), interpolation='bicubic'), Crop(5), Normalize(0.5, 0.2)",
        "Rotate90(), Resize(6, interpolation='nearest')",
        "Rotate90(), RandomScale(0.5), Crop(4)",
        "ResizedCrop(7), Rotate90(), VerticalFlip()",
    ],
)
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_turns_and_a_resize_take_one_pass(text, layout):
    images = random_images(24, (5, 12, 12), torch.uint16).contiguous(memory_format=layout)
    aug = ea.Compose([ea.parse(text)], torch.float32)
    assert assert_matches_torch(aug, images, "numba", 1e-5) == ["numba"]
    assert aug(images).is_contiguous(memory_format=layout)
