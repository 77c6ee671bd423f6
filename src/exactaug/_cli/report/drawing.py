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

INK, ACCENT = "#24292f", "#0b62b4"
_LARGEST_SIDE = 256


def as_image(image: Tensor, among: Tensor) -> str:
    """Black and white are 0 and 1, unless those `among` lie elsewhere, as after normalising."""
    low, high = float(among.min()), float(among.max())
    if among.shape[-2] > 1 and low > -0.25 and 0.25 < high < 1.5:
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
    reach = sizes.max() if image.shape[1] == 1 else reach  # a curve's peaks must stay in its plot
    return _picture(0.5 + 0.5 * image / reach.clamp(min=1e-30), "RdBu_r", keeps_colour=True)


def _picture(unit: Tensor, colours: str, keeps_colour: bool = False) -> str:
    if unit.shape[1] == 1 < unit.shape[2]:
        return _curves(unit[:, 0])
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


def _curves(rows: Tensor) -> str:
    figure = Figure((1.6, 1.2))
    axes = figure.add_axes((0, 0, 1, 1), ylim=(-0.1, 1.1), xticks=[], yticks=[])
    axes.plot(rows[:8].T.numpy(), linewidth=1)
    return _saved(figure)


def _axes(x_label: str, y_label: str, size: tuple[float, float] = (4.4, 3)) -> Any:
    axes = Figure(size, layout="constrained").subplots()
    axes.set(xlabel=x_label, ylabel=y_label)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(color="#e4e7eb", linewidth=0.6)
    return axes


def spectrum_chart(shares: Tensor) -> str:
    axes = _axes("eigenvector", "share of the variance")
    for row, line in enumerate(torch.where(shares > 1e-8, shares, torch.nan)):
        axes.plot(range(1, len(line) + 1), line, ".-", linewidth=1, label=f"row {row + 1}")
    axes.set(ylim=(max(float(shares.min()), 1e-8) / 2, 1.5), yscale="log")
    axes.xaxis.get_major_locator().set_params(integer=True)
    axes.legend(frameon=False)
    return _saved(axes.figure)


def sampling_chart(counts: list[int], errors: list[float], one_draw: float) -> str:
    axes = _axes("random draws averaged", "relative error of their mean")
    predicted = np.maximum(one_draw / np.sqrt(counts), 1e-9)
    axes.loglog(counts, predicted, color=INK, linewidth=1, label="predicted from the moments")
    axes.loglog(counts, np.maximum(errors, 1e-9), "o", color=ACCENT, label="measured")
    axes.legend(frameon=False)
    return _saved(axes.figure)


def agreement_chart(truth: Tensor, predicted: Tensor, target: str) -> str:
    name = target[:40].replace("$", r"\$")  # dollars would start a formula
    axes, ends = _axes(f"true {name}", f"predicted {name}"), [truth.min(), truth.max()]
    axes.plot(ends, ends, color=INK, linewidth=1)
    axes.plot(truth, predicted, "o", color=ACCENT, alpha=0.6, markersize=4, markeredgewidth=0)
    return _saved(axes.figure)


def draws_chart(signal: Tensor, draws: Tensor) -> str:
    """A signal (L,) over its draws (V, L), and below them what each changed."""
    figure = Figure((7, 2.6), layout="constrained")
    upper, lower = figure.subplots(2, sharex=True, height_ratios=(3, 2))
    upper.plot(draws.T, linewidth=0.7)
    upper.plot(signal, color=INK, linewidth=1)
    if draws.shape[1] == len(signal):
        lower.plot((draws - signal).T, linewidth=0.7)
    for axes, label in ((upper, "signal"), (lower, "change")):
        axes.set(ylabel=label, xmargin=0)
        axes.spines[["top", "right"]].set_visible(False)
    return _saved(figure)


def _saved(figure: Figure) -> str:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=200, metadata={"Software": None})
    return _address("image/png", buffer.getvalue())


def _address(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"
