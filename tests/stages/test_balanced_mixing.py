"""Mixing uses every image about once, and no sample's own distribution shows it."""

import itertools
from collections import Counter

import pytest
import torch
from support import assert_same_law, assert_samples_match, random_images, recent_torch, seeded
from torch.testing import assert_close

import exactaug as ea
from exactaug import _kernels

PAIRINGS = ("permutation", "derangement", "roll", "flip")
TEXTS = [
    *(f"{kind}(0.2, pairing={each!r}, @)" for kind in ("MixUp", "CutMix") for each in PAIRINGS),
    "MixUp(0.2, p=0.5, @)",
    "OneOf([MixUp(0.2, @), CutMix(0.2, @)])",
    "OneOf([MixUp(0.2, @), CutMix(0.2, @)], per_sample=False)",
    "OneOf([MixUp(0.2, pairing='flip', @), CutMix(1, pairing='flip', @), Rotate(9)])",
    "Maybe(OneOf([MixUp(0.2, @), Compose([Erase(), CutMix(0.2, @)])], (1, 3)), 0.7)",
]


def labels_of(text, count, batches, independent=False):
    """(batches, sample, image): each image's weight in each sample."""
    aug = ea.parse(text.replace("@", f"num_classes={count}, independent={independent}"))
    images, generator = torch.zeros(count, 1, 12, 12), seeded(int(independent))
    return torch.stack([aug(images, torch.arange(count), generator)[1] for _ in range(batches)])


def share_in_use(labels):
    weights = labels.sum(1)
    return float((weights.sum(1) ** 2 / weights.square().sum(1)).mean()) / labels.shape[1]


@pytest.mark.slow
@pytest.mark.parametrize("text", TEXTS)
def test_every_image_is_used_about_once_on_either_back_end(text):
    found = labels_of(text, 64, 20)
    assert share_in_use(found) > 0.95
    assert share_in_use(labels_of(text, 64, 20, independent=True)) < 0.92
    with ea.backend("torch"):
        assert_close(labels_of(text, 64, 20), found)


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["torch", "numba"])
@pytest.mark.parametrize("pairing", PAIRINGS)
@pytest.mark.parametrize("count", [1, 2, 3, 4])
def test_by_enumeration_a_row_is_uniform_and_independent_of_the_partners(count, pairing, backend):
    """All orders, all cuts and all offsets, each with its exact chance."""
    cuts = itertools.product(
        *[[(k + 0.5) / (count - t) for k in range(count - t)] for t in range(count)]
    )
    grid = itertools.product(itertools.permutations(range(count)), cuts, range(count))
    kept, found = torch.tensor([0.7, 0.1, 1, 0.1]).double()[:count], Counter()
    with ea.backend(backend):
        for order, ends, offset in grid:
            unit = torch.tensor([order, ends, [offset + 0.5] * count]).T / torch.tensor(
                [count, 1, count]
            )
            partners, rows = (
                each.tolist() for each in _kernels.arrangement(unit.double(), kept, pairing)
            )
            assert sorted(rows) == list(range(count))
            found.update((tuple(partners), sample, row) for sample, row in enumerate(rows))

    def is_one_cycle(partners):
        return len({*itertools.accumulate(range(count), lambda at, _: partners[at])}) == count

    everyone = list(itertools.permutations(range(count)))
    expected = {
        "permutation": everyone,
        "derangement": filter(is_one_cycle, everyone),
        "roll": [tuple((n - 1) % count for n in range(count))],
        "flip": [tuple(reversed(range(count)))],
    }[pairing]
    assert set(found) == set(itertools.product(expected, range(count), range(count)))
    assert len(set(found.values())) == 1


@pytest.mark.slow
@pytest.mark.parametrize("text", TEXTS[-4:])
def test_each_samples_weights_keep_their_distribution_through_a_choice(text):
    assert_same_law(*(labels_of(text, 3, 700, each) for each in (False, True)))


def test_independent_draws_are_those_of_the_functions():
    images, labels = random_images(9, (1, 6, 6)), torch.rand(9, 2)
    for stage, function in ((ea.MixUp, ea.mixup), (ea.CutMix, ea.cutmix)):
        expected = function(images, labels, 0.3, generator=seeded())
        assert_close(
            stage(0.3, independent=True)(images, labels, seeded()),
            (expected.images, expected.labels),
        )


@pytest.mark.slow
def test_the_moments_of_two_mixings_in_turn_are_the_samplers():
    """Only there does the arrangement show in a single sample."""
    images, generator = torch.tensor([0.0, 1, 5]).view(3, 1, 1, 1).double(), seeded()
    aug = ea.parse("MixUp(0.2, pairing='roll'), MixUp(0.2, pairing='roll')")
    samples = torch.stack([aug(images, generator=generator).flatten() for _ in range(4000)])
    found = ea.moments(aug, images, rtol=0.02, max_nodes=2**16)
    for at in range(3):
        assert_samples_match(
            samples[:, at, None], found.mean[at], found.variance[at].view(1, 1), 0.003
        )


@pytest.mark.slow
@recent_torch
def test_a_compiled_pipeline_is_one_graph_that_uses_every_image_about_once():
    torch._dynamo.reset()
    aug = torch.compile(
        ea.parse(TEXTS[-1].replace("@", "num_classes=64")), fullgraph=True, backend="eager"
    )
    labels = [aug(torch.zeros(64, 1, 12, 12), torch.arange(64))[1] for _ in range(10)]
    assert share_in_use(torch.stack(labels)) > 0.95
