"""`convert` gives each transform's distribution, as albumentations' own sampler shows it."""

import os
import pickle
import warnings

import numpy as np
import pytest
import torch
from scipy import ndimage
from support import assert_samples_match, random_images, seeded
from torchvision.transforms import v2

import exactaug as ea
from exactaug.compat import Foreign
from exactaug.compat.albumentations import convert

os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"
A = pytest.importorskip("albumentations")

SAMPLES = 500
SQUARE = ["RandomRotate90()", "D4()", "Transpose()"]
OURS = [
    *SQUARE,
    *("HorizontalFlip(0.3)", "VerticalFlip()", "Resize(40, 45)", "RandomCrop(20, 21)"),
    *("CenterCrop(21, 23)", "CenterCrop(29, 20, True, fill=99)", "Pad((1, 2, 3, 4), 200)"),
    "RandomCrop(31, 20, pad_if_needed=True, pad_position='bottom_left', border_mode=4)",
    *("RandomResizedCrop((36, 36), (0.3, 1))", "LongestMaxSize(47)", "SmallestMaxSize(37)"),
    "Sequential([LongestMaxSize([33, 40]), PadIfNeeded(43, 43, border_mode=2)], p=1)",
    "PadIfNeeded(None, None, 16, 7, 'top_left', fill=(9, 90, 200))",
    "Sequential([RandomScale((0, 0.5), p=0.8), CenterCrop(20, 20)], p=1)",
    *("Rotate((10, 40), border_mode=1)", "Rotate(30, 0, fill=120, p=1)"),
    "ShiftScaleRotate(0.1, 0.2, 15, p=0.85)",
    "Affine((0.8, 1), {'x': (0, 0.2), 'y': -0.1}, rotate=(0, 30), shear={'x': (5, 20), 'y': 9})",
    "Affine((0.5, 2), translate_px=(-1, 3), keep_ratio=True, balanced_scale=True, p=1)",
    *("Perspective(p=1)", "Perspective((0.1, 0.2), border_mode=3)"),
    *("ElasticTransform(60, 4, p=1)", "ElasticTransform(9, 3, noise_distribution='uniform', p=1)"),
    "ElasticTransform(50, 6, approximate=True, same_dxdy=True, border_mode=4)",
    *("GridDistortion(p=1)", "GridDistortion(4, (-0.1, 0.5), normalized=False)"),
    *("OpticalDistortion(p=1)", "OpticalDistortion(1.0)"),
    *("RandomBrightnessContrast((0, 0.3), 0.4)", "ColorJitter(0.3, 0.3, 0.3, 0.1, p=0.8)"),
    *("RandomGamma((60, 100))", "CLAHE(4, (2, 3))", "ToGray()", "InvertImg()"),
    *("Solarize((0.3, 0.8))", "Posterize((2, 4))", "GaussianBlur(0, (0.5, 2))", "MedianBlur()"),
    *("GaussNoise((0.1, 0.3))", "PixelDropout(0.2)", "ImageCompression('jpeg', (90, 99))"),
    "OneOf([InvertImg(p=0.2), Rotate(40, p=0.6), NoOp(p=0.2)], p=0.7)",
    *("CoarseDropout((1, 4), (0.1, 0.6), p=0.8)", "CoarseDropout((1, 1), (9, 40), (5, 5), 200)"),
    "OneOrOther(InvertImg(), HorizontalFlip(), p=0.2)",
    "SomeOf([InvertImg(p=1), HorizontalFlip(), RandomGamma((200, 200), p=1)], 2, p=0.8)",
    "RandomOrder([InvertImg(p=1), RandomGamma((250, 250), p=1)], 2)",
    "Compose([VerticalFlip(1), Normalize()])",
]
KEPT = [
    *("HueSaturationValue()", "Sharpen(p=1)", "MotionBlur()", "CoarseDropout(fill='random')"),
    *(
        "Equalize('pil')",
        "Posterize(1)",
        "GaussianBlur((3, 3))",
        "PixelDropout(0.2, drop_value=255)",
    ),
    "OneOf([RGBShift(p=0.1), HorizontalFlip(p=0.1)], p=1)",
]


def built(text):
    with warnings.catch_warnings(action="ignore"):
        return eval(text, vars(A))


def picture(height, width):
    noise = ndimage.gaussian_filter(np.random.default_rng(0).random((height, width, 3)), (2, 2, 1))
    return ((noise - noise.min()) / np.ptp(noise) * 255).astype(np.uint8)


def excess(ours, theirs):
    """How far the means and the deviations differ beyond four standard errors, in levels."""
    centred = [each - each.mean(0) for each in (ours, theirs)]
    mean_error = np.sqrt(sum(each.var(0) for each in centred) / SAMPLES)
    worst = np.abs(ours.mean(0) - theirs.mean(0)) - 4 * mean_error
    variance_error = np.sqrt(sum((each**2).var(0) for each in centred) / SAMPLES)
    spreads = ours.std(0) + theirs.std(0) + 1e-9
    gaps = (np.abs(ours.var(0) - theirs.var(0)) - 4 * variance_error) / spreads
    return np.quantile(np.maximum(worst, gaps), 0.99)


def both_samples(text, ours=None):
    image = picture(24, 24 if text in SQUARE else 30)
    pipeline = A.Compose([built(text)], seed=0)
    theirs = np.stack([pipeline(image=image)["image"] for _ in range(SAMPLES)])
    samples = (ours or convert(pipeline))([image] * SAMPLES, generator=seeded())
    levels = 1 if theirs.dtype == np.uint8 else 58  # after Normalize
    return samples.permute(0, 2, 3, 1).double().numpy() * levels, theirs.astype(float) * levels


@pytest.mark.slow
@pytest.mark.parametrize("text", OURS + KEPT)
def test_the_mean_and_the_variance_are_albumentations(text):
    # It rounds down where we round, and its codecs take RGB for BGR.
    levels = 4 if text.startswith(("CLAHE", "ImageCompression", "ColorJitter")) else 1.5
    assert excess(*both_samples(text)) < levels
    aug = convert(built(text))
    assert any(isinstance(part, Foreign) for part in aug.modules()) == (text in KEPT)
    assert repr(pickle.loads(pickle.dumps(aug))) == repr(aug)
    if text in OURS:
        assert repr(ea.parse(repr(aug))) == repr(aug)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("text", "nearest"),
    [
        ("Perspective(p=1)", "Perspective(0.2, 1)"),
        ("CenterCrop(21, 23)", "CenterCrop((21, 23))"),
        ("GridDistortion(p=1)", "GridDistortion()"),
        ("ElasticTransform(60, 4, p=1)", "Elastic(60, 4)"),
        ("ShiftScaleRotate(0.1, 0.4, 0, p=1)", "Affine(translate_frac=0.1, scale=0.4)"),
    ],
)
def test_the_comparison_tells_a_stage_that_is_only_alike(text, nearest):
    assert excess(*both_samples(text, ea.parse(nearest))) > 2


@pytest.mark.parametrize("sides", ["(0.1, 0.6), (0.5, 0.5)", "(2, 9), (3, 4)"])
def test_the_holes_have_the_exact_moments_of_their_sampler(sides):
    aug, image = convert(built(f"CoarseDropout((1, 2), {sides}, 99)")), random_images(1, (1, 5, 7))
    found = ea.moments(aug, image)
    samples = aug(image.expand(20000, -1, -1, -1)).flatten(1)
    assert found.exact
    assert_samples_match(samples, found.mean[0], found.covariance_matrix()[0])


COMPETITION = """Compose([
    Transpose(), VerticalFlip(), HorizontalFlip(), RandomBrightnessContrast(0.2, 0, p=0.75),
    RandomBrightnessContrast(0, 0.2, p=0.75),
    OneOf([MotionBlur(5), MedianBlur(5), GaussianBlur(5), GaussNoise((0.01, 0.02))], p=0.7),
    OneOf([OpticalDistortion(1.0), GridDistortion(5, 1.0), ElasticTransform(3)], p=0.7),
    CLAHE(4.0, p=0.7), HueSaturationValue(10, 20, 10), ShiftScaleRotate(0.1, 0.1, 15, p=0.85),
    Resize(32, 32), CoarseDropout((1, 1), (12, 12), (12, 12), p=0.7), Normalize(), ToTensorV2(),
], bbox_params=BboxParams("pascal_voc"))"""


@pytest.mark.slow
def test_a_competition_pipeline_takes_oblongs_with_masks_and_boxes():
    rows = []
    for width in range(40, 64):
        mask = np.zeros((48, width), np.uint8)
        mask[18:30, 14:26] = 1
        rows.append((picture(48, width), mask, {"boxes": [[14, 18, 26, 30]]}))
    collate = ea.collate(convert(built(COMPETITION)), keys={"masks": 1}, generator=seeded())
    images, masks, found = collate(rows)
    assert (images.shape, images.dtype) == ((24, 3, 32, 32), torch.float32)
    for mask, each in zip(masks, found, strict=True):
        y, x = mask.nonzero().T
        tight = torch.stack([x.min(), y.min(), x.max() + 1, y.max() + 1])
        assert (each["boxes"][0] - tight).abs().max() < 2


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("ThinPlateSpline()", "ThinPlateSpline"),
        ("OneOf([RandomGridShuffle()])", "RandomGridShuffle"),
        ("Rotate(crop_border=True)", "Rotate has crop_border=True"),
        ("Affine(fit_output=True)", "fit_output"),
        ("Affine(fill_mask=255)", "mask_fill="),
        ("Resize(9, 9, interpolation=4)", "interpolation=4"),
        ("Resize(9, 9, mask_interpolation=1)", "mask_interpolation"),
        ("OpticalDistortion(mode='fisheye')", "fisheye"),
        ("PadIfNeeded(position='random')", "position"),
        ("CoarseDropout(fill_mask=255)", "fill_mask=255"),
        ("PixelDropout(mask_drop_value=0)", "mask_drop_value"),
        ("Compose([Rotate()], BboxParams('coco', min_visibility=0.3))", "min_visibility"),
        ("Compose([Rotate()], BboxParams('coco', min_area=16))", "filter the boxes"),
        ("Compose([Rotate()], None, KeypointParams('xya'))", "xya"),
        ("SomeOf([Rotate()] * 9, 4)", "SomeOf"),
        ("SafeRotate()", "SafeRotate may move pixels"),
        ("BBoxSafeRandomCrop()", "IoUCrop"),
        ("Compose([], keypoint_params=KeypointParams('yx'))", "'yx'.*are x, y"),
        ("'Rotate()'", "Pass an albumentations.Compose"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(text, named):
    with pytest.raises(ea.InvalidArgumentError, match=named):
        convert(built(text))


def test_a_transform_in_a_compose_is_refused_for_an_argument_that_would_be_lost():
    with pytest.raises(ea.InvalidArgumentError, match="fill_mask=None"):
        ea.Compose([A.GridDropout(fill_mask=3)])
    with pytest.raises(ea.InvalidArgumentError, match="min_size=10"):
        ea.Compose([v2.SanitizeBoundingBoxes(min_size=10)])


def test_the_users_transforms_are_not_changed():
    shift = A.RGBShift(p=0.2)
    convert(A.OneOf([shift]))
    assert shift.p == 0.2


@pytest.mark.parametrize(
    ("name", "box"),
    [("coco", [10, 10, 40, 30]), ("yolo", [0.3, 0.4, 0.2, 0.5]), ("pascal_voc", [9, 9, 40, 30])],
)
def test_a_converted_pipeline_keeps_the_format_of_its_boxes(name, box):
    theirs = built(f"Compose([HorizontalFlip(p=1)], BboxParams({name!r}))")
    image, ours = np.zeros((48, 64, 3), np.uint8), convert(theirs)
    wanted, objects = theirs(image=image, bboxes=[box])["bboxes"], {"boxes": [box]}
    assert np.allclose(ours(image, instances={"bboxes": [box]})[1]["bboxes"], wanted, atol=1e-4)
    for aug in (ours, ea.parse(repr(ours)), pickle.loads(pickle.dumps(ea.Compose([ours])))):
        assert np.allclose(aug(image, instances=objects)[1]["boxes"], wanted, atol=1e-4)
        assert np.allclose(ea.collate(aug)([(image, objects)])[1][0]["boxes"], wanted, atol=1e-4)
    back = ours.invert(ours.draw(image), instances={"boxes": np.float32(wanted)})
    assert np.allclose(back["boxes"], [box], atol=1e-4)
    assert ea.moments(ours, [image]).exact
    stated = ours(image, instances={"boxes": [[9, 9, 40, 30]]}, box_format="xyxy")[1]
    assert stated["boxes"].tolist() == [[24, 9, 55, 30]]


@pytest.mark.parametrize("is_hooked", [False, True])
@pytest.mark.parametrize(
    "text", ["HorizontalFlip(p=1)", "Transpose(p=1), VerticalFlip(p=1)", "Rotate((30, 30), p=1)"]
)
def test_keypoints_land_where_albumentations_puts_them(text, is_hooked):
    theirs = built(f"Compose([{text}], None, KeypointParams('xy'))")
    image, points = np.zeros((48, 64, 3), np.uint8), np.float32([[25, 20], [40, 31]])
    wanted, aug = theirs(image=image, keypoints=points)["keypoints"], convert(theirs)
    if is_hooked:
        aug[1].register_forward_hook(lambda *_: None)
    for given in (points[None], np.pad(points, [(0, 0), (0, 1)], constant_values=2)[None]):
        objects, params = {"keypoints": given}, aug.draw(image)
        moved = aug(image, instances=objects, params=params)[1]
        assert np.allclose(moved["keypoints"][0, :, :2], wanted, atol=1e-4)
        collated = ea.collate(ea.parse(repr(aug)))([(image, objects)])[1][0]
        assert np.allclose(collated["keypoints"], moved["keypoints"])
        if not is_hooked:
            back = aug.invert(aug.draw(image), instances=moved)
            assert np.allclose(back["keypoints"], given, atol=1e-4)


def test_a_call_in_albumentations_words_is_told_ours():
    with pytest.raises(ea.InvalidArgumentError, match=r"aug\(image, masks=mask"):
        convert(A.HorizontalFlip())(image=np.zeros((9, 9, 3), np.uint8))
