"""No pixel is misread: arrays, grey pictures, 16 bits, transparency, pages and orientations."""

import io

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps, PngImagePlugin
from support import shared
from support.pictures import deep_png, encoded
from torch.testing import assert_close

import exactaug as ea

TO_BYTES = ea.Compose([], torch.uint8)
FLIP, TO_FLOATS = ea.HorizontalFlip(1), ea.Compose([], torch.float32)
RANDOM = np.random.default_rng(0)
PIXELS = RANDOM.integers(0, 256, (12, 20, 3), np.uint8)
DEEP = RANDOM.integers(0, 65536, (12, 20, 4), np.uint16)


@pytest.mark.parametrize("array", [PIXELS, PIXELS[..., 0], PIXELS[..., :1], PIXELS[::-1] / 255])
def test_one_array_comes_back_as_one_channels_last(array):
    image, aligned, mask = FLIP(array, aligned=PIXELS, masks=PIXELS[..., 0].astype(np.int64))
    for found, given in (
        (image, array),
        (aligned, PIXELS),
        (mask, PIXELS[..., 0].astype(np.int64)),
    ):
        assert (type(found), found.dtype) == (np.ndarray, given.dtype)
        np.testing.assert_array_equal(found, given[:, ::-1])


def test_every_form_of_a_grey_picture_joins_colour_ones(tmp_path):
    grey = PIXELS[..., 0]
    (path := tmp_path / "grey.png").write_bytes(encoded(grey))
    records = {"bytes": None, "path": str(path)}, {"bytes": encoded(grey), "path": "gone.png"}
    greys = [grey, Image.fromarray(grey), torch.tensor(grey)[None], *records]
    for aug in (FLIP, ea.parse("Resize((12, 20)), HorizontalFlip(1)")):
        batch = aug([*greys, PIXELS]).numpy()[..., ::-1]
        assert (batch[:-1] == grey).all()
        assert (batch[-1] == PIXELS.transpose(2, 0, 1)).all()
    assert FLIP(greys[1:2]).shape[1] == 1
    assert ea.Normalize((0.4, 0.5, 0.6), 0.2)(greys[1:2]).shape[1] == 3


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_sixteen_bits_keep_their_levels_in_float_output(channels):
    values = DEEP[..., :channels] / 65535
    colour, alpha = (values, 1) if channels % 2 else (values[..., :-1], values[..., -1:])
    levels = np.round((colour * alpha + 1 - alpha) * 65535)
    expected = torch.tensor(levels / 65535).permute(2, 0, 1).expand(3, -1, -1)
    found = TO_FLOATS([deep_png(DEEP[..., :channels]), PIXELS])
    assert_close(found[0].double(), expected, atol=2e-7, rtol=0)
    assert_close(found[1], torch.tensor(PIXELS).permute(2, 0, 1) / 255)
    assert (TO_BYTES(deep_png(DEEP[..., :channels])) / 255 - expected).abs().max() < 3 / 255


def test_deep_arrays_tiffs_and_open_images_do_too():
    grey = DEEP[..., 0].copy()
    for item in (grey, Image.fromarray(grey), encoded(grey, "TIFF", compression="tiff_lzw")):
        assert_close(TO_FLOATS([item])[0, 0], torch.tensor(grey / 65535).float())


def test_the_public_files_of_16_bits_have_finer_levels_near_their_bytes():
    files = [each for each in shared("pngsuite").glob("*16.png") if each.name[0] != "x"]
    gaps = [(TO_FLOATS(each) * 255 - TO_BYTES(each)).abs().max() for each in files]
    assert 0.25 < max(gaps) < 0.51


@pytest.mark.parametrize("values", [DEEP[..., 0].copy(), np.float32(DEEP[..., 0] / 7)])
def test_an_aligned_file_of_measurements_keeps_its_values(values):
    _, depth = FLIP([PIXELS], aligned=[encoded(values, "TIFF")])
    assert torch.equal(depth, torch.tensor(values[None, None, :, ::-1].astype(np.float32)))


def test_a_stack_of_pages_is_refused_and_a_thumbnail_is_not():
    first = Image.fromarray(PIXELS)
    with pytest.raises(ea.InvalidFileError, match="stack of pages"):
        FLIP(encoded(first, "TIFF", save_all=True, append_images=[first.reduce(2), first]))
    pyramid = encoded(first, "TIFF", save_all=True, append_images=[first.reduce(2)])
    assert torch.equal(FLIP(pyramid), FLIP(first))


def turned(pixels, turn, kind="PNG"):
    (exif := Image.Exif())[274] = turn
    return encoded(pixels, kind, exif=exif)


def test_an_orientation_in_a_text_chunk_is_followed():
    (exif := Image.Exif())[274], text = 6, PngImagePlugin.PngInfo()
    data = exif.tobytes()
    text.add_text("Raw profile type exif", f"\nexif\n{len(data)}\n{data.hex()}\n", zip=True)
    assert torch.equal(FLIP(encoded(PIXELS, pnginfo=text)), FLIP(turned(PIXELS, 6)))


@pytest.mark.parametrize("kind", ["PNG", "TIFF"])
@pytest.mark.parametrize("turn", range(2, 9))
def test_masks_of_a_turned_file_mark_what_the_orientation_says(turn, kind):
    file, stored = turned(PIXELS, turn, kind), PIXELS[..., 0].copy()
    upright = np.array(ImageOps.exif_transpose(Image.open(io.BytesIO(turned(stored, turn)))))
    for role in ("masks", "aligned"):
        with pytest.raises(ea.InvalidArgumentError, match='orientation="stored"'):
            FLIP([file], **{role: [stored]})
    cases = [("stored", stored), ("stored", encoded(stored)), ("upright", encoded(upright))]
    for orientation, mask in [*cases, (None, turned(stored, turn))]:
        images, masks = FLIP([file], masks=[mask], orientation=orientation)
        assert torch.equal(masks, images[:, 0])
        assert (masks[0].numpy() == upright[:, ::-1]).all()
    with pytest.raises(ea.InvalidArgumentError, match="orientation"):
        FLIP([file], instances=[{"boxes": torch.tensor([[1.0, 1, 3, 3]])}])
    assert FLIP([file], instances=[{"image_id": 1}])[1] == [{"image_id": 1}]
