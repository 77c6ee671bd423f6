"""The views of SimCLR and of DINO, as their papers give them."""

from typing import NamedTuple

from sampling import NORMALISE

import exactaug as ea


class View(NamedTuple):
    """`blur` and `solarize` are chances."""

    size: int
    scale: tuple[float, float]
    interpolation: str
    jitter: tuple[float, ...]
    blur: float
    solarize: float = 0


_LARGE = View(224, (0.4, 1.0), "bicubic", (0.4, 0.4, 0.2, 0.1), 1.0)
_SMALL = _LARGE._replace(size=96, scale=(0.05, 0.4), blur=0.5)
VIEWS = {
    "SimCLR's two views": [View(224, (0.08, 1.0), "bilinear", (0.8, 0.8, 0.8, 0.2), 0.5)] * 2,
    "DINO's ten views": [_LARGE, _LARGE._replace(blur=0.1, solarize=0.2)] + [_SMALL] * 8,
}


def our_views(work: str) -> ea.MultiView:
    def stages(view: View) -> str:
        return (
            f"ResizedCrop({view.size}, scale={view.scale}, interpolation={view.interpolation!r}),"
            f"HorizontalFlip(), Maybe(ColorJitter{view.jitter}, 0.8), Grayscale(0.2),"
            f"Maybe(GaussianBlur((0.1, 2.0)), {view.blur}),"
            + f"Solarize(0.5, p={view.solarize})," * bool(view.solarize)
            + NORMALISE
        )

    return ea.MultiView([ea.parse(stages(view)) for view in VIEWS[work]])
