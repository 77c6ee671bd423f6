"""The README's chart, from the tables that the other scripts have written into docs/speed.md."""

import re

from harness import ROOT
from matplotlib.figure import Figure

AHEAD, BEHIND = "#0b62b4", "#b4510b"
BARS = {
    "Each stage, beside the faster of albumentations and torchvision": {
        "on a batch tensor": ("width", "All cases", 1),
        "on a list of images": ("width", "All cases", 2),
        "with masks": ("width", "All cases", 3),
        "with boxes": ("width", "All cases", 4),
        "on one NumPy image at a time": ("width", "All cases", 0),
    },
    "Whole jobs": {
        "JPEG files to a batch (albumentations)": ("training_recipes", "files (4:2:0)", 0),
        "the same from our cache": ("training_recipes", "cache (4:2:0)", 0),
        "YOLO's recipe from files (ultralytics)": ("training_recipes", "640, from files", 0),
        "the same from decoded images": ("training_recipes", "640, decoded", 0),
        "MixUp of 128 images of 32 pixels (timm)": ("training_recipes", "MixUp of a batch", 0),
    },
}
"""For each bar: its table, some words of its row, and which of that row's ratios it is."""


def ratio(name: str, words: str, place: int) -> float:
    page = (ROOT / "docs" / "speed.md").read_text("utf-8")
    lines = page.partition(f"<!-- {name} -->")[2].partition("<!-- end -->")[0].splitlines()
    (row,) = [line for line in lines if words in line]
    return float(re.findall(r"([\d.]+)× \|", row)[place])


def main() -> None:
    figure = Figure((7.6, 4.2), layout="constrained")
    for axes, (title, bars) in zip(figure.subplots(2, sharex=True), BARS.items(), strict=True):
        ratios = [ratio(*each) for each in bars.values()]
        drawn = axes.barh(list(bars), ratios, color=[AHEAD if it >= 1 else BEHIND for it in ratios])
        axes.bar_label(drawn, [f"{each:.1f}×" for each in ratios], padding=-30, color="white")
        axes.axvline(1, color="#24292f", linewidth=1, zorder=0)
        axes.invert_yaxis()
        axes.set_title(title, loc="left", fontsize=10)
        axes.tick_params(labelsize=9, left=False)
        axes.spines[["top", "right", "left"]].set_visible(False)
        axes.margins(x=0.02)
    axes.set_xlabel("Our speed over the peer's, on the CPU. The line is the peer.", fontsize=9)
    figure.savefig(ROOT / "docs" / "pictures" / "speed.png", dpi=110)


if __name__ == "__main__":
    main()
