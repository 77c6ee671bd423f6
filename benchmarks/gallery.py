"""Draw docs/gallery.md, and the README's picture."""

import re
import warnings
from pathlib import Path

import torch
from harness import ROOT, publish
from matplotlib.figure import Figure
from sklearn.datasets import load_sample_images
from torch import Tensor

import exactaug as ea

STAGES = [
    *(
        "Translate(4)",
        "Rotate(15)",
        "Zoom(0.2)",
        "Shear(0.2)",
        "Affine(15, translate_px=3, scale=0.1)",
    ),
    *("Perspective()", "Elastic(30, 2)", "GridDistortion()", "OpticalDistortion(0.5)"),
    *("Transpose()", "Pad(4)", "ZoomOut((1, 2)), Resize((48, 48))"),
    *("HorizontalFlip()", "VerticalFlip()", "Rotate90()", "Crop(48, 4)", "ResizedCrop(48)"),
    *("Brightness(0.4)", "Contrast(0.5)", "Saturation(0.8)", "Grayscale(0.5)", "Hue(0.2)"),
    *("GaussianBlur((0.1, 2))", "GaussianNoise(0.1)", "Baseline(0.15, 2)", "PixelDropout(0.1)"),
    *("Erase(1.0)", "Normalize(0.2, 0.6)", "MixUp(pairing='flip')", "CutMix(pairing='flip')"),
    *("Resize(24)", "CenterCrop(32)", "Clamp(0.2, 0.7)", "ColorJitter(0.4, 0.4, 0.4, 0.1)"),
    *("Invert()", "Equalize()", "AutoContrast()", "Solarize((0.4, 1))", "Posterize((1, 4))"),
    *("Sharpness((0, 4))", "Gamma(0.6)", "RandAugment()", "TrivialAugment()"),
    *("AutoAugment()", "AugMix()", "CLAHE((1, 6), 2)", "MedianBlur((3, 7))", "JPEG((5, 40))"),
    *("MotionBlur(7)", "TimeMask(12)", "FrequencyMask(8, count=2)"),
    *("Letterbox((40, 56))", "RandomScale((0.5, 2)), Crop(48, pad_if_needed=True)"),
    *("ScaleJitter(48), Crop(48, pad_if_needed=True)", "Mosaic(24)"),
    *("OneOf([Rotate(15), Zoom(0.2)])", "Maybe(GaussianBlur(1.5), 0.5)"),
]
TITLES = ["image", *["draw"] * 3, "mean", "variance"]


def photographs(side: int) -> Tensor:
    pair = torch.stack([torch.tensor(image[:, :427]) for image in load_sample_images().images])
    return ea.ResizedCrop(side).eval()(pair.permute(0, 3, 1, 2) / 255)


def strip(figure: Figure, aug: torch.nn.Module, images: Tensor) -> str:
    """Fills a row of `figure`, and says how accurate its moments are."""
    with warnings.catch_warnings(action="ignore", category=ea.AccuracyWarning):
        nodes = (
            256 if re.search("Scale|Mosaic|ZoomOut", repr(aug)) else None
        )  # these are only sampled
        found = ea.moments(
            aug,
            images if re.search("MixUp|CutMix|Mosaic", repr(aug)) else images[:1],
            rtol=0.01,
            max_nodes=nodes,
        )
        values, vectors = (part[0] for part in found.eigen(3))
    variance, shares = found.variance[0].mean(0), values / found.variance[0].sum().clamp(min=1e-30)
    signed = [
        0.5 + (share > 1e-5) * v / (6 * v.square().mean().sqrt())
        for v, share in zip(vectors, shares, strict=True)
    ]
    pictures = [images[0], *(aug(images)[0] for _ in range(3)), found.mean[0], variance, *signed]
    titles = [*TITLES, *(f"vector {rank + 1}: {share:.0%}" for rank, share in enumerate(shares))]
    for axes, picture, title in zip(
        figure.subplots(1, len(pictures)), pictures, titles, strict=True
    ):
        shown = picture if picture is variance else picture.permute(1, 2, 0).clamp(0, 1)
        axes.imshow(shown, cmap="magma", vmin=0, vmax=max(float(variance.max()), 1e-12))
        axes.set_title(title, fontsize=9)
        axes.set_axis_off()
    return "Exact." if found.exact else f"Estimated error {found.error:.0e}."


def save(figure: Figure, name: str) -> None:
    figure.savefig(Path(ROOT, "docs", "pictures", name), dpi=100, pil_kwargs={"quality": 88})


def main() -> None:
    torch.manual_seed(0)
    gamma = ea.Parametric(power, ea.LogUniform(0.5, 2))
    sections = []
    for aug in [*map(ea.parse, STAGES), gamma]:
        figure, name = Figure((10, 1.35), layout="constrained"), type(aug).__name__
        name = type(aug[0]).__name__ if isinstance(aug, ea.Compose) else name
        accuracy = strip(figure, aug, photographs(48))
        save(figure, f"gallery/{name}.jpg")
        sections.append(
            f"## {name}\n\n`{aug!r}`. {accuracy}\n\n![{name}](pictures/gallery/{name}.jpg)"
        )
    publish("gallery", *sections)

    figure = Figure((11, 3.3), layout="constrained")
    for row, text in zip(
        figure.subfigures(2), ("Rotate(15)", "CutMix(pairing='flip')"), strict=True
    ):
        strip(row, ea.parse(text), photographs(96))
        row.suptitle(text.partition("(")[0], x=0.005, ha="left", fontsize=10, weight="bold")
    save(figure, "overview.jpg")


def power(images: Tensor, exponent: Tensor) -> Tensor:
    return images ** exponent[:, None, None, None]


if __name__ == "__main__":
    main()
