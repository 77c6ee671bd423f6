"""Lists of tensors, Pillow images, bytes and paths, and `collate`."""

import io
import pickle
import struct
import zlib

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps
from support import assert_same_law, random_images, relative_error, seeded, shared
from torch.testing import assert_close
from torch.utils.data import DataLoader
from torchvision import tv_tensors
from torchvision.transforms import v2

import exactaug as ea

SIDES = [(20, 31), (33, 18), (25, 25), (20, 31)]
TENSORS = [random_images(1, (3, *each), torch.uint8, seed)[0] for seed, each in enumerate(SIDES)]
NORMALISE = "Normalize(0.5, 0.25)"
RECIPE = (
    f"ResizedCrop(12), HorizontalFlip(), ColorJitter(0.3, 0.3), {NORMALISE}, Erase(value='random')"
)
MIX = "OneOf([MixUp(num_classes=9), CutMix(num_classes=9)])"
AS_IT_IS = ea.Compose([])


def picture(tensor):
    return Image.fromarray(tensor.permute(1, 2, 0).numpy())


def pixels(image):
    return torch.from_numpy(np.array(image.convert("RGB"))).permute(2, 0, 1)


def encoded(image, kind="PNG", **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


@pytest.mark.parametrize("backend", ["torch", "numba"])
@pytest.mark.parametrize(
    "text",
    [
        "Resize((9, 14), interpolation='bicubic')",
        "Resize(14), CenterCrop(11), HorizontalFlip(1)",
        "CenterCrop((9, 12))",
        "CenterCrop(24, fill=0.5)",
        "VerticalFlip(1), Rotate((20, 20)), Resize((8, 8)), Invert(1)",
        "Resize(20), Resize((8, 8))",
    ],
)
def test_each_image_and_target_comes_out_as_it_would_alone(text, backend):
    aug = ea.parse(f"{text}, {NORMALISE}")
    masks = [{"parts": each[0].long()} for each in TENSORS]
    alone = [aug(x, aligned=x / 255, masks=m) for x, m in zip(TENSORS, masks, strict=True)]
    with ea.backend(backend):
        found = aug(TENSORS, aligned=[x / 255 for x in TENSORS], masks=masks)
    assert_close(found, tuple(torch.utils.data.default_collate(alone)))


@pytest.mark.usefixtures("several_threads")
def test_every_kind_of_item_gives_the_same_batch(tmp_path):
    aug, labels = ea.parse(f"{RECIPE}, {MIX}"), [0, 1, 2, 3]
    (path := tmp_path / "a picture.jpg").write_bytes(encoded(picture(TENSORS[2])))
    items = (picture(TENSORS[0]), encoded(picture(TENSORS[1])), path, tv_tensors.Image(TENSORS[3]))
    with ea.backend() as ran:
        expected = aug(TENSORS, labels, seeded())
    assert ran == ["numba", "numba"]
    assert_close(aug(items, labels, seeded()), expected, rtol=0, atol=0)
    params = pickle.loads(pickle.dumps(aug.draw(items, seeded())))
    assert_close(aug(TENSORS, labels, params=params), expected, rtol=0, atol=0)
    with ea.backend("torch"):
        assert_close(aug(TENSORS, labels, seeded()), expected)
    with pytest.raises(ea.DimensionMismatchError, match="Draw again"):
        aug(TENSORS[::-1], params=params)
    for item in (str(path), path.read_bytes(), Image.open(path)):
        assert torch.equal(ea.HorizontalFlip(1)(item), TENSORS[2].flip(2))
    assert AS_IT_IS(Image.open(path).convert("L")).shape == (1, 25, 25)


@pytest.mark.parametrize("text", [f"{RECIPE}, {MIX}", f"Rotate(9), Crop(9), {NORMALISE}, {MIX}"])
def test_a_list_of_one_size_is_its_stack(text):
    aug, images, labels = (
        ea.parse(text),
        random_images(9, (3, 14, 17), torch.uint8),
        torch.arange(9),
    )
    for seed in range(5):
        expected = aug(images, labels, seeded(seed), masks=images[:, 0])
        assert_close(aug(list(images), labels, seeded(seed), masks=list(images[:, 0])), expected)


@pytest.mark.parametrize("text", ["ResizedCrop(4)", "Resize(9), Crop(4)", "Crop((4, 6), 1)"])
def test_each_size_has_its_own_law(text):
    aug, images = ea.parse(text), [each[:1] / 255 for each in TENSORS[:2]]
    found = aug(images * 500)
    for position, image in enumerate(images):
        assert_same_law(
            found[position::2, :, ::3, ::3], aug(image.expand(9000, -1, -1, -1))[..., ::3, ::3]
        )
    assert_close(aug.eval()(images), torch.stack([aug(image) for image in images]))


def test_moments_of_a_list_are_each_images_and_mix_across_sizes():
    aug, images = ea.parse("Resize(6), Crop(5), Posterize((1, 3))"), TENSORS[:2]
    found = ea.moments(aug, [encoded(picture(each)) for each in images])
    assert found.exact
    assert_close(found.variance, torch.stack([ea.moments(aug, image).variance for image in images]))
    resize, mix = ea.Resize((3, 3)), ea.MixUp(pairing="flip")
    found = ea.moments(ea.Compose([resize, mix]), images, rtol=0.02)
    expected = ea.moments(mix, resize([each / 255 for each in images]))
    assert relative_error(found.covariance_matrix(), expected.covariance_matrix()) < 1e-5


def test_gradients_reach_a_list():
    images = [(each / 255).requires_grad_() for each in TENSORS]
    ea.Resize((5, 5))(images).sum().backward()
    assert_close(torch.stack([each.grad.sum() for each in images]), torch.full((4,), 75.0))


@pytest.mark.parametrize(
    ("mode", "kind", "options"),
    [
        *((mode, "JPEG", {}) for mode in ("RGB", "L", "CMYK")),
        ("RGB", "JPEG", {"progressive": True}),
        *((mode, "PNG", {}) for mode in ("P", "1", "LA", "RGBA")),
        ("P", "GIF", {"transparency": 0}),
        ("RGB", "WEBP", {}),
    ],
)
def test_files_decode_as_pillow_converts_them(mode, kind, options):
    data = encoded(picture(TENSORS[0]).convert(mode), kind, **options)
    assert torch.equal(AS_IT_IS(data), pixels(Image.open(io.BytesIO(data))))


def test_sixteen_bits_are_scaled_and_floats_come_as_they_are():
    values = TENSORS[0][0].numpy()
    data = encoded(Image.fromarray(values.astype(np.uint16) * 257))
    levels = (AS_IT_IS(data) * 65535).round()
    assert torch.equal(levels, TENSORS[0][:1].expand(3, -1, -1) * 257.0)
    floats = encoded(Image.fromarray(values.astype(np.float32)), "TIFF")
    assert torch.equal(AS_IT_IS(floats), TENSORS[0][:1].float())


def ramps(height, width):
    """Any symmetric filter leaves a ramp as it is, so only a shift could show."""
    down, across = torch.meshgrid(
        torch.linspace(0, 255, height), torch.linspace(0, 255, width), indexing="ij"
    )
    return picture(torch.stack([down, across, 255 - down]).round().byte())


@pytest.mark.parametrize("orientation", range(1, 9))
def test_files_come_upright_also_when_decoded_smaller(orientation):
    image, exif = ramps(131, 203), Image.Exif()
    exif[0x0112] = orientation
    files = [
        encoded(image, kind, exif=exif, quality=98, subsampling=0)
        for kind in ("JPEG", "PNG", "TIFF")
    ]
    expected = [pixels(ImageOps.exif_transpose(Image.open(io.BytesIO(each)))) for each in files[:2]]
    assert torch.equal(AS_IT_IS(files), torch.stack([*expected, expected[1]]))
    aug = ea.parse(f"Resize(16), CenterCrop(14), {NORMALISE}")
    gap = (aug(files, reduced_decoding=True) - aug(files)).abs().flatten(1).amax(1) * 255 / 4
    assert 0 < gap[0] < 3
    assert not gap[1:].any()


def test_sides_of_one_pixel_are_pictures():
    files = [encoded(Image.new("RGB", size, (9, 9, 9))) for size in ((1, 1), (40, 1), (1, 7))]
    for text in ("ResizedCrop(8)", "Resize(9), CenterCrop(8)"):
        for images in (files, files[1:2], [*map(AS_IT_IS, files)]):
            assert torch.equal(ea.parse(text)(images), torch.full((len(images), 3, 8, 8), 9).byte())


def test_a_masks_file_keeps_its_classes():
    mask = Image.fromarray(np.arange(20, dtype=np.uint8).reshape(4, 5))
    mask.putpalette([200, 100, 50] * 256)
    image, expected = Image.new("RGB", (5, 4)), torch.arange(20).view(4, 5).flip(1).byte()
    for item in (mask, encoded(mask), np.array(mask)):
        assert torch.equal(ea.HorizontalFlip(1)(image, masks=item)[1], expected)


def huge_png():
    data = encoded(Image.new("L", (1, 1)))
    header = b"IHDR" + struct.pack(">II", 40_000, 40_000) + data[24:29]
    return data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:]


@pytest.mark.usefixtures("several_threads")
@pytest.mark.parametrize(
    ("item", "error", "message"),
    [
        (b"no picture", ea.InvalidFileError, "not a known format"),
        (encoded(ramps(90, 90), "JPEG")[:-300], ea.InvalidFileError, "truncated"),
        ("missing.jpg", ea.InvalidFileError, "missing.jpg"),
        (huge_png(), ea.TooLargeError, "pixels"),
        (np.zeros((3, 9, 9), np.uint8), ea.InvalidImageSizeError, 'channels="first"'),
        (torch.zeros(9, 9), ea.InvalidImageSizeError, r"\(C, H, W\)"),
        (torch.zeros(3, 9, 9), ea.DimensionMismatchError, "float32"),
        (torch.zeros(2, 9, 9).byte(), ea.DimensionMismatchError, "2 channels"),
    ],
    ids=range(8),
)
def test_a_bad_item_is_named(item, error, message):
    with pytest.raises(error, match=message) as caught:
        ea.parse(RECIPE)([*TENSORS[:2], item, *TENSORS[2:]])
    assert "images[2]" in str(caught.value)


@pytest.mark.parametrize("text", ["Rotate(5)", "Resize(9)", "MixUp(), Crop(4)"])
def test_sizes_that_stay_apart_name_the_stages_that_would_help(text):
    with pytest.raises(ea.DimensionMismatchError, match="ResizedCrop, Resize"):
        ea.parse(text)(TENSORS)


@pytest.mark.parametrize("masks", [TENSORS[:3], TENSORS[::-1], [*TENSORS[:3], None]])
def test_masks_that_do_not_fit_their_list_are_refused(masks):
    with pytest.raises(ea.DimensionMismatchError, match="masks"):
        ea.ResizedCrop(4)(TENSORS, masks=masks)


def test_torchvisions_types_come_back():
    image, mask = tv_tensors.Image(TENSORS[0]), tv_tensors.Mask(TENSORS[0][0])
    flipped = ea.VerticalFlip(1)(image, masks=mask)
    assert_close(v2.RandomVerticalFlip(1)(*flipped), (image, mask))
    assert [*map(type, ea.Crop(4)([image], masks=[mask]))] == [type(image), type(mask)]
    assert AS_IT_IS(image, masks=mask)[1].data_ptr() != mask.data_ptr()
    video = tv_tensors.Video(torch.rand(4, 2, 3, 5, 5))
    assert type(ea.CutMix()(video)) is type(ea.mixup(video, None).images) is tv_tensors.Video


@pytest.mark.slow
@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_collate_under_workers(start):
    data = [(encoded(picture(each)), label, "name") for label, each in enumerate(TENSORS)] * 3
    collate = ea.collate(f"{RECIPE}, {MIX}", generator=ea.RandomStream(0))
    workers = 2 if start == "fork" else 1
    batches = list(
        DataLoader(data, 4, collate_fn=collate, num_workers=workers, multiprocessing_context=start)
    )
    assert [(x.shape, y.shape, len(z)) for x, y, z in batches] == [((4, 3, 12, 12), (4, 9), 4)] * 3
    assert len(torch.stack([x for x, *_ in batches]).unique(dim=0)) == 3


def test_collate_moves_masks_and_does_not_take_them_for_labels():
    data = [(each, each[0]) for each in TENSORS]
    images, masks = ea.collate(ea.Crop(9), target="masks")(data)
    assert torch.equal(images[:, 0], masks)
    with pytest.raises(ea.InvalidArgumentError, match='target="masks"'):
        ea.collate(ea.Crop(9))(data)


@pytest.mark.slow
def test_public_files_decode():
    upright = [
        AS_IT_IS(each).float() for each in sorted(shared("exif_orientation").glob("Portrait*"))
    ]
    assert len(upright) >= 8
    assert max((each - upright[1]).abs().mean() for each in upright) < 8
    files = [each for each in shared("pngsuite").glob("*.png") if not each.name.startswith("x")]
    assert ea.parse(RECIPE)(files).shape == (len(files), 3, 12, 12)


@pytest.mark.parametrize(
    "options", [{}, {"subsampling": 0}, {"progressive": True}, {"restart_marker_rows": 1}]
)
def test_stopping_at_the_crops_last_row_changes_no_pixel(options):
    pixels = torch.randint(256, (150, 70, 3), dtype=torch.uint8, generator=seeded())
    Image.fromarray(pixels.numpy()).save(file := io.BytesIO(), "JPEG", **options)
    aug, data = ea.ResizedCrop(20, scale=(0.02, 0.3)), file.getvalue()
    found = aug([data] * 200, generator=seeded())
    assert torch.equal(found, aug([Image.open(io.BytesIO(data))] * 200, generator=seeded()))
    with pytest.raises(ea.InvalidFileError):
        aug([data[: len(data) * 9 // 10]], generator=seeded())
