"""Tensors as pictures that a page can embed."""

import base64
import io
from typing import Any

import numpy as np
import torch
from matplotlib import colormaps
from matplotlib.figure import Figure
from PIL import Image
from torch import Tensor

from ..._networks.fragility.plotting import figure_of
from ..._networks.fragility.results import Fragility

INK, ACCENT, GRID = "#24292f", "#0b62b4", "#e4e7eb"
_LARGEST_SIDE = 256


def as_image(image: Tensor, among: Tensor) -> str:
    """Black and white are 0 and 1, unless those `among` lie elsewhere, as after normalising."""
    low, high = float(among.min()), float(among.max())
    if low > -0.25 and 0.25 < high < 1.5:
        low, high = 0, 1
    return _picture((image - low) / ((high - low) or 1), "gray", keeps_colour=True)


def as_magnitude(image: Tensor) -> str:
    """Dark for zero, bright for the picture's own largest value."""
    level = image.mean(0, keepdim=True)
    return _picture(level / level.max().clamp(min=1e-30), "magma")


def as_signed(image: Tensor) -> str:
    """Red above zero and blue below; in colour, lighter and darker than grey."""
    sizes = image.abs().flatten()
    reach = sizes.kthvalue(max(1, round(0.995 * len(sizes)))).values.maximum(sizes.max() / 20)
    return _picture(0.5 + 0.5 * image / reach.clamp(min=1e-30), "RdBu_r", keeps_colour=True)


def _picture(unit: Tensor, colours: str, keeps_colour: bool = False) -> str:
    values = unit.detach().clamp(0, 1).numpy()
    if keeps_colour and len(values) in (3, 4):
        pixels = (values[:3].transpose(1, 2, 0) * 255).round().astype(np.uint8)
    else:
        pixels = colormaps[colours](values.mean(0), bytes=True)[..., :3]
    image, buffer = Image.fromarray(pixels), io.BytesIO()
    image.thumbnail((_LARGEST_SIDE, _LARGEST_SIDE))
    kind = "jpeg" if max(image.size) > 96 else "png"
    image.save(buffer, kind, quality=88)
    return _address(f"image/{kind}", buffer.getvalue())


def _axes(x_label: str, y_label: str, size: tuple[float, float] = (4.4, 3)) -> Any:
    axes = Figure(size, layout="constrained").subplots()
    axes.set(xlabel=x_label, ylabel=y_label)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(color=GRID, linewidth=0.6)
    return axes


def eigenvalue_chart(shares: Tensor, word: str) -> str:
    axes = _axes("eigenvector", "share of the variance")
    for row, line in enumerate(torch.where(shares > 1e-8, shares, torch.nan)):
        axes.plot(range(1, len(line) + 1), line, ".-", linewidth=1, label=f"{word} {row + 1}")
    axes.set(ylim=(max(float(shares.min()), 1e-8) / 2, 1.5), yscale="log")
    axes.xaxis.get_major_locator().set_params(integer=True)
    axes.legend(frameon=False)
    return as_address(axes.figure)


def sampling_chart(counts: list[int], errors: list[float], one_draw: float) -> str:
    axes = _axes("random draws averaged", "relative error of their mean")
    predicted = np.maximum(one_draw / np.sqrt(counts), 1e-9)
    axes.loglog(counts, predicted, color=INK, linewidth=1, label="predicted from the moments")
    axes.loglog(counts, np.maximum(errors, 1e-9), "o", color=ACCENT, label="measured")
    axes.legend(frameon=False)
    return as_address(axes.figure)


def harm_chart(found: Fragility) -> str:
    return as_address(figure_of(found._curves, []))


def agreement_chart(truth: Tensor, predicted: Tensor) -> str:
    """The target's name is for the caption, where it can wrap and be in any script."""
    axes, ends = _axes("true", "predicted"), [truth.min(), truth.max()]
    axes.plot(ends, ends, color=INK, linewidth=1)
    axes.plot(truth, predicted, "o", color=ACCENT, alpha=0.6, markersize=4, markeredgewidth=0)
    return as_address(axes.figure)


def as_address(figure: Figure) -> str:
    buffer = io.BytesIO()
    # The ticks can change after the layout is made, and push a label past the figure's edge.
    margins: dict[str, Any] = {"bbox_inches": "tight", "pad_inches": 0.03}
    figure.savefig(buffer, format="png", dpi=200, metadata={"Software": None}, **margins)
    return _address("image/png", buffer.getvalue())


def _address(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"
