"""Instances under a field of shifts, against images whose pixels hold their own places."""

import tracemalloc

import pytest
import torch
from support import seeded
from support.instances import SIDES, boxes, found_boxes, painted
from torch.nn.functional import grid_sample

import exactaug as ea

PLACES = torch.stack(torch.meshgrid(*[torch.arange(n) + 0.5 for n in SIDES], indexing="ij")[::-1])
FIELDS = ["Elastic(50, 5", "Elastic(40, 3", "Elastic(50, 2", "Elastic(30, 0.7", "Elastic(400, 6"]


@pytest.mark.slow
@pytest.mark.parametrize("field", FIELDS)
@pytest.mark.parametrize("before", ["", "Rotate(40), ", "Elastic(50, 5), "])
def test_a_box_is_that_of_its_painted_object(field, before):
    corners = [(40, 30, 80, 60), (60, 50, 72, 58), (30, 25, 95, 70)]
    images = torch.cat([painted(each) for each in corners]).expand(8, -1, -1, -1)
    aug = ea.parse(f"{before}{field})")
    images, moved = aug(images, None, seeded(), instances=[{"boxes": boxes(*corners)}] * 8)
    found, planes = torch.cat([each["boxes"] for each in moved]), images.flatten(0, 1)[:, None]
    # A fold can show a lone pixel at any level between the object's and the background's.
    outer, inner = found_boxes(planes, 0.02), found_boxes(planes, 0.98)
    assert (found - found.clamp(outer.minimum(inner), outer.maximum(inner))).abs().max() <= 1


@pytest.mark.parametrize("field", FIELDS)
def test_a_visible_keypoint_lies_on_its_content(field):
    points = torch.ones(8, 1, 60, 3)
    points[..., :2] = torch.rand(8, 1, 60, 2, generator=seeded()) * torch.tensor(SIDES[::-1])
    images, moved = ea.parse(f"{field}, padding_mode='border')")(
        PLACES.expand(8, -1, -1, -1), None, seeded(), instances=[{"keypoints": p} for p in points]
    )
    found = torch.cat([each["keypoints"] for each in moved])
    grid = found[:, None, :, :2] / torch.tensor(SIDES[::-1]) * 2 - 1
    content = grid_sample(images, grid, padding_mode="border", align_corners=False)[:, :, 0].mT
    # Near the edge, the padding flattens the places.
    wanted = points[:, 0, :, :2]
    is_inner = ((wanted > 20) & (wanted < torch.tensor(SIDES[::-1]) - 20)).all(2)
    shows = found[..., 2] > 0
    assert (content - wanted)[shows & is_inner].abs().max() < 0.5
    assert shows[is_inner].float().mean() > 0.98


def test_one_large_box_does_not_multiply_the_memory_of_many_small_ones():
    corners, image = torch.rand(2000, 2, generator=seeded()) * 490, torch.zeros(1, 512, 512)
    given, aug, peaks = torch.cat([corners, corners + 12], 1), ea.Elastic(), []
    aug(image)
    for first in (given[0].clone(), boxes((0, 0, 512, 512))):
        given[0] = first
        tracemalloc.start()
        aug(image, instances={"boxes": given})
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 3 * peaks[0] < 100e6
