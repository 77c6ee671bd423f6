"""Parts of recipes that the fused kernels take, and their comparison with plain torch."""

import torch
from torch.testing import assert_close

import exactaug as ea

MODES = ("zeros", "border", "reflection", "wrap", "mirror")
PARTS = [
    *(f"Affine(40, translate_px=12, scale=0.4, padding_mode='{mode}')" for mode in MODES),
    *("Rotate(30, interpolation='nearest')", "Translate(3, interpolation='nearest')"),
    *("HorizontalFlip()", "VerticalFlip()", "Rotate90()", "Crop(7, 2)", "Crop(7)"),
    *("Brightness(0.4)", "Contrast(0.4)", "Saturation(0.4)", "Hue(0.2)", "Grayscale(0.5)"),
    *("Normalize(0.4, 0.7)", "Erase(0.8, value=0.3)", "GaussianNoise(0.1)"),
    *("ResizedCrop(8)", "GaussianBlur((0.2, 1))"),
    *("MixUp(num_classes=16)", "CutMix(num_classes=16, label_smoothing=0.1)"),
    "OneOf([MixUp(num_classes=16), CutMix(num_classes=16)])",
    "Maybe(CutMix(num_classes=16), 0.5)",
    "OneOf([MixUp(num_classes=16), CutMix(num_classes=16)], per_sample=False)",
]


def assert_matches_torch(aug, images, backend, noise=4e-6):
    """The result is that of plain torch in float64 on the same draw, rounded once."""
    params, labels = aug.draw(images), torch.arange(len(images), device=images.device)
    labels = labels if "num_classes" in repr(aug) else labels.float()
    with ea.backend(backend) as ran:
        found, found_labels = aug(images, labels, params=params)
    whites = {torch.uint8: 255, torch.uint16: 65535}
    wide = images.double() / whites.get(images.dtype, 1)
    unrounded = ea.Compose(aug, torch.float64) if isinstance(aug, ea.Compose) else aug
    with ea.backend("torch"):
        expected, expected_labels = unrounded(wide, labels, params=params)
    assert_close(found_labels, expected_labels)
    if not found.dtype.is_floating_point:
        limits = torch.iinfo(found.dtype)
        stored = (expected * whites.get(found.dtype, 1)).clamp(limits.min, limits.max)
        assert (found.double() - stored).abs().max() <= 0.5 + (limits.max - limits.min) * noise
    else:
        assert_close(found.double(), expected, rtol=torch.finfo(found.dtype).eps / 2, atol=noise)
    return ran
