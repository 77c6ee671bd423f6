"""Mixing by views takes its partners from all of a stream, or the stream is refused."""

import pytest
import torch
from support import seeded

import exactaug as ea

LABELS = torch.arange(10_240) // 5120
IMAGES = torch.rand(10_240, 1, 1, 4, generator=seeded(0)) + LABELS.view(-1, 1, 1, 1)
ROOM_FOR_A_TENTH = 1024 * 4 * 64


def pooled(images, labels, **options):
    batches = (
        images.split(256)
        if labels is None
        else zip(images.split(256), labels.split(256), strict=True)
    )
    return ea.pooled_moments(ea.Compose([ea.MixUp(1), torch.abs]), batches, rtol=0.05, **options)


def assert_mixed_with_all(found):
    # λ is uniform, so λy + (1 − λ)y′ has 2·E λ² = 2/3 of the variance of y, which is 1/4.
    assert float(found.target_covariance[0, 0]) == pytest.approx(1 / 6, rel=0.02)


def test_a_sorted_stream_mixes_across_its_classes():
    assert_mixed_with_all(pooled(IMAGES, LABELS))


@pytest.mark.slow
def test_a_shuffled_stream_need_not_be_held():
    order = torch.randperm(len(LABELS), generator=seeded(1))
    assert_mixed_with_all(pooled(IMAGES[order], LABELS[order], max_bytes=ROOM_FOR_A_TENTH))


@pytest.mark.parametrize(("images", "labels"), [(IMAGES, None), (IMAGES % 1, LABELS)])
def test_a_sorted_stream_that_cannot_be_held_is_refused(images, labels):
    with pytest.raises(ea.InvalidArgumentError, match="seems sorted"):
        pooled(images, labels, max_bytes=ROOM_FOR_A_TENTH)
