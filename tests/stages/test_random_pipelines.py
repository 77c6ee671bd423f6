"""Seeded random pipelines: the sampler against the moments, and pooled against per-image."""

import warnings

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from support import assert_samples_match, quick, random_images, relative_error
from support import oracles as o
from support.brute_force import compare

import exactaug as ea

EXACT = [
    *("Translate(1.5)", "HorizontalFlip()", "VerticalFlip(0.3)", "Rotate90()", "Crop(4, 1)"),
    *("Erase(0.7, value=0.3)", "GaussianNoise(0.2)", "PixelDropout(0.2)", "Brightness(0.5)"),
    *("Contrast(0.5)", "Saturation(0.5)", "Grayscale(0.3)", "Baseline(0.3, 1)"),
    "Normalize(0.4, (0.5, 1, 2))",
]
INEXACT = ["Rotate(30)", "Zoom(0.3)", "Shear(0.3)", "Hue(0.2)", "GaussianBlur((0.2, 1))"]
INEXACT += ["ResizedCrop(4)", "Affine(20, translate_px=1)"]
MIXING = [
    "MixUp(0.5)",
    "CutMix(pairing='roll')",
    "OneOf([MixUp(), CutMix()])",
    "Maybe(CutMix(), 0.5)",
]
SHAPE = (3, 4, 4)


def pipelines(leaves, per_sample):
    def containers(inner):
        several = st.lists(inner, min_size=2, max_size=3).map(", ".join)
        return st.one_of(
            several.map("Compose([{}])".format),
            st.builds("OneOf([{}], per_sample={})".format, several, per_sample),
            st.builds("Maybe({}, 0.6, per_sample={})".format, inner, per_sample),
        )

    part = st.recursive(st.sampled_from(leaves), containers, max_leaves=4)
    return st.lists(part, min_size=1, max_size=3).map(", ".join)


def check(text, draws):
    aug, images = ea.parse(text), random_images(3, SHAPE)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        each = ea.moments(aug, images, rtol=0.01, max_nodes=512)
        pooled = ea.pooled_moments(aug, images, rtol=0.01, max_nodes=512)
        assert len(caught) == (each.variance_error > 0.01) + (pooled.error > 0.01)
        caught.clear()
        covariance = each.covariance_matrix()
        assert len(caught) == (each.error > 0.01)

    expected = covariance.mean(0) + each.mean.flatten(1).T.cov(correction=0)
    error = relative_error(pooled.covariance_matrix(), expected)
    assert error <= 3 * (each.error + pooled.error) + 1e-11
    assert relative_error(each.variance.flatten(1), covariance.diagonal(dim1=1, dim2=2)) < 1e-11
    torch.manual_seed(0)
    assert_samples_match(draws(aug, images).flatten(1), each.mean[0], covariance[0], each.error)
    return each.exact and pooled.exact


def in_one_batch(aug, images):
    return aug(images[:1].expand(20_000, *SHAPE))


def batch_by_batch(aug, images):
    return torch.stack([aug(images)[0] for _ in range(1500)])


@pytest.mark.slow
@settings(quick, max_examples=40)
@given(pipelines(EXACT, st.just(True)))
def test_pipelines_of_exact_stages_are_exact(text):
    assert check(text, in_one_batch)


@pytest.mark.slow
@settings(quick, max_examples=12)
@given(pipelines(EXACT, st.booleans()), st.sampled_from(MIXING))
def test_one_mixing_stage_at_the_end_keeps_them_exact(text, mixing):
    assert check(f"{text}, {mixing}", batch_by_batch)


@pytest.mark.slow
@settings(quick, max_examples=30)
@given(pipelines(EXACT + INEXACT * 2, st.just(True)))
def test_any_pipeline_reaches_rtol_or_warns(text):
    check(text, in_one_batch)


def turning(degrees, **options):
    return o.over(lambda x, a: o.move(x, o.turn(a), **options), degrees)


def of(law):
    return lambda x: o.moments_of(law(x))


TRUTHS = {
    "Rotate(40)": of(turning(o.uniform(-40, 40, 200))),
    "Zoom(0.3, 0.3)": of(
        o.over(lambda x, *sides: o.move(x, np.diag(sides)), *[o.uniform(0.7, 1.3, 32)] * 2)
    ),
    "Rotate(20, interpolation='nearest')": of(turning(o.uniform(-20, 20, 8000, 1), order=0)),
    "ResizedCrop(8)": of(o.resized_crop((8, 8))),
    "Affine(15, translate_px=2, scale=0.1)": of(
        o.sobol(
            lambda x, a, s, *shift: o.move(x, s * o.turn(a), shift),
            *[(-15, 15), (0.9, 1.1), (-2, 2), (-2, 2)],
            power=14,
        )
    ),
    "Erase(), Rotate(Normal(0, 10)), Zoom(0.2)": o.linear_steps(
        o.erase(),
        turning(o.weighted_by(stats.norm(0, 10).pdf, o.uniform(-50, 50, 100))),
        o.over(lambda x, s: o.move(x, s * np.eye(2)), o.uniform(0.8, 1.2)),
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("text", TRUTHS)
@pytest.mark.filterwarnings("ignore::exactaug.AccuracyWarning")
def test_the_true_error_stays_within_three_times_the_stated_one(text):
    aug, images = ea.parse(text), random_images(2, (1, 9, 11))
    means, each = map(np.array, zip(*map(TRUTHS[text], images.numpy()), strict=True))
    pooled = each.mean(0) + np.cov(means.T, ddof=0)
    for function, truth in ((ea.moments, each), (ea.pooled_moments, pooled)):
        for rtol, max_nodes in ((1e-9, 4), (1e-9, 16), (1e-9, 100), (1e-1, 1024), (1e-2, 1024)):
            found = function(aug, images, rtol=rtol, max_nodes=max_nodes)
            error = relative_error(found.covariance_matrix(), truth)
            assert error <= 3 * found.error, (function.__name__, rtol, max_nodes)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(1000, 1016))
def test_stated_errors_hold_against_brute_force_over_the_catalogue(seed):
    outcome = compare(seed, draws=2**14)
    assert outcome.ratios.max() <= 3, outcome
