import numpy as np
import pytest
import torch
from support import random_images

import exactaug as ea

IMAGE = random_images(1, (3, 128, 160), torch.uint8)[0]
GREY = np.full((128, 160, 3), 100, np.uint8)


def tile(sheet, row=0, column=0):
    return np.array(sheet)[4 + 132 * row :, 4 + 164 * column :][:128, :160].astype(int)


def test_normalising_is_undone_and_the_global_generator_is_left_alone():
    aug, state = (
        ea.parse("HorizontalFlip(1), Normalize((0.4, 0.5, 0.6), 0.2)"),
        torch.get_rng_state(),
    )
    sheet = ea.preview(aug.eval(), [(IMAGE, 1), (IMAGE[:, :90], 2)], draws=2)
    assert sheet.size == (332, 230)
    assert (tile(sheet, 0, 1) == IMAGE.flip(2).permute(1, 2, 0).numpy()).all()
    assert torch.equal(state, torch.get_rng_state())


def test_each_column_is_a_draw_of_its_own():
    sheet = ea.preview("Rotate(30)", [IMAGE])
    assert len({tile(sheet, 0, column).tobytes() for column in range(4)}) == 4


@pytest.mark.parametrize(
    ("found", "options", "extent"),
    [
        ({"boxes": [[10, 20, 50, 80]]}, {}, (20, 79, 110, 149)),
        ({"boxes": [[0.25, 0.5, 0.25, 0.5]]}, {"box_format": "cxcywhn"}, (32, 95, 100, 139)),
        ({"keypoints": [[[30, 40, 2], [90, 90, 0]]]}, {}, (37, 43, 127, 133)),
        (
            {"masks": np.pad(np.ones((1, 8, 10)), [(0, 0), (0, 120), (0, 150)])},
            {},
            (0, 7, 150, 159),
        ),
        (np.pad(np.full((8, 10), 3), [(0, 120), (0, 150)]), {"target": "masks"}, (0, 7, 150, 159)),
    ],
)
def test_targets_are_drawn_where_they_went(found, options, extent):
    sheet = ea.preview("HorizontalFlip(1)", [(GREY, found)], 1, **options)
    rows, columns = np.nonzero((tile(sheet) != 100).any(2))
    assert (rows.min(), rows.max(), columns.min(), columns.max()) == extent


def test_a_whole_data_set_is_refused():
    with pytest.raises(ea.TooLargeError, match="fewer items"):
        ea.preview(None, [IMAGE] * 300)
