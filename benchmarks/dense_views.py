"""Test-time augmentation of a small segmenter, beside the plain prediction and flips alone."""

import sys
from statistics import mean, stdev

import torch
from harness import ROOT, publish, table

import exactaug as ea

sys.path.append(str(ROOT / "examples"))
from segmenter_views import mean_iou, painted_scenes, trained

SIZE, STEPS, SEEDS = 64, 300, range(10, 15)
FLIPS = {
    2: "HorizontalFlip()",
    4: "HorizontalFlip(), VerticalFlip()",
    8: "HorizontalFlip(), Rotate90()",
}
FURTHER = (
    "RandomScale(Choice([0.875, 1.125]))",
    "RandomScale((0.8, 1.25))",
    "Translate(2, interpolation='nearest')",
    "Hue(0.5)",
    "Hue(0.5), Translate(2, interpolation='nearest')",
)


def score(model: torch.nn.Module, text: str, views: int, data: tuple) -> float:
    options = {"views": views, "activation": torch.nn.Softmax(1), "progress": False}
    scores = ea.expected_output(model, text, data[0], **options)
    return 100 * mean_iou(scores.nan_to_num(), data[1])


def with_error(values: list[float], sign: str = "") -> str:
    return f"{mean(values):{sign}.1f} ± {stdev(values) / len(values) ** 0.5:.1f}"


@torch.no_grad()
def main() -> None:
    """The wider pipeline is chosen on scenes that take no part in the figures."""
    models = [trained(SIZE, STEPS, seed) for seed in SEEDS]
    validation, test = painted_scenes(60, SIZE, seed=98), painted_scenes(300, SIZE, seed=99)
    plain = [100 * mean_iou(model(test[0]), test[1]) for model in models]
    rows = [[1, with_error(plain), "", "", ""]]
    for views, flips in FLIPS.items():
        options = [f"{start}, {more}" for start in sorted({FLIPS[2], flips}) for more in FURTHER]
        best = max(options, key=lambda it: sum(score(m, it, views, validation) for m in models))
        of_flips, wider = ([score(m, it, views, test) for m in models] for it in (flips, best))
        gains = [ours - theirs for ours, theirs in zip(wider, of_flips, strict=True)]
        figures = with_error(of_flips), with_error(wider), with_error(gains, "+")
        rows.append([views, *figures, f"`{best}`"])
    header = ["Views", "Flips and turns alone", "A wider pipeline", "Its gain", "That pipeline"]
    publish("dense-views", table(header, rows))


if __name__ == "__main__":
    main()
