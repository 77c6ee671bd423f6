"""Whatever pixels come out of a damaged JPEG file are Pillow's."""

import io
import random
from importlib.resources import files

import numpy as np
import pytest
import torch
from PIL import Image
from support import seeded

import exactaug as ea
from exactaug._core.pictures import jpeg as _jpeg

PHOTOGRAPH = Image.open(files("sklearn.datasets.images") / "china.jpg").resize((96, 160))
KINDS = [{}, {"subsampling": 0}, {"progressive": True}, {"restart_marker_rows": 1}]


def encoded(**options):
    PHOTOGRAPH.save(stream := io.BytesIO(), "JPEG", **options)
    return stream.getvalue()


def damaged(data, chance):
    data, at = bytearray(data), chance.randrange(2, len(data))
    kind = chance.randrange(4)
    if kind == 0:
        data[at] ^= 1 << chance.randrange(8)
    elif kind == 1:
        data[at : at + 2] = 255, chance.choice([0xC0, 0xC4, 0xD0, 0xD8, 0xD9, 0xDA, 0xDB])
    elif kind == 2:
        data[at:-2] = b""
    else:
        data[at:at] = chance.randbytes(chance.randrange(1, 40))
    return bytes(data)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("options", KINDS, ids=str)
def test_a_crop_is_of_pillows_pixels_or_is_refused(options):
    good, chance, outcomes = encoded(**options), random.Random(0), set()
    crop, other = ea.ResizedCrop(24, (0.05, 0.2)), Image.new("RGB", (90, 70), "blue")
    for seed in range(250):
        data = damaged(damaged(good, chance), chance) if seed % 2 else damaged(good, chance)
        try:
            pillows = Image.open(io.BytesIO(data)).convert("RGB")
        except Exception:
            with pytest.raises(ea.ExactAugError):
                crop([other, data], generator=seeded(seed))
            outcomes.add("refused")
        else:
            ours, expected = (crop([other, it], generator=seeded(seed)) for it in (data, pillows))
            assert torch.equal(ours, expected), seed
            outcomes.add("read")
    assert outcomes == {"refused", "read"}


def test_an_ordinary_file_is_decoded_only_down_to_the_crop():
    pixels = _jpeg.decoded(data := encoded(), rows=40)
    assert 40 <= len(pixels) < 50
    assert np.array_equal(pixels[:40], np.asarray(Image.open(io.BytesIO(data)))[:40])
