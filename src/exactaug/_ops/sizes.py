"""What is known before any draw of the sizes of samples that may differ.

A pipeline is accepted or refused on this knowledge alone, so that no draw decides.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from .._core.errors import DimensionMismatchError

_NONE_KNOWN = torch.empty(0, 2, dtype=torch.float64, device="cpu")
# Each choice can multiply the number of possible sizes.
_MOST_LISTED = 2**16


@dataclass(frozen=True, eq=False)
class PossibleSizes:
    """The heights and widths that the samples of a batch can have at one place in a pipeline."""

    extremes: Tensor = _NONE_KNOWN
    """(N, 2), in float64 on the CPU: every possible size, or after a random scale the most extreme.
    It is empty after a user's code, which may give any size."""
    are_drawn: bool = False
    """Whether draws can give two samples different sizes, even if their images had one."""
    are_complete: bool = True
    """Whether `extremes` that agree prove that all sizes do. That is not so once an oblong has been
    scaled, since rounding gives the sizes between the extremes other aspect ratios."""
    are_signals: bool = False
    tried_channels: Callable[[], int] | None = None
    """After a user's function, finds the number of channels by trying that function."""

    @staticmethod
    def of(sizes: Sequence[Sequence[int]]) -> "PossibleSizes":
        return PossibleSizes(torch.tensor(sizes, dtype=torch.float64, device="cpu"))

    @property
    def are_known(self) -> bool:
        return len(self.extremes) > 0

    @property
    def only_size(self) -> tuple[int, int] | None:
        """The size that every sample has, if there is one."""
        if not (self.are_known and self.are_complete):
            return None
        if not (self.extremes == self.extremes[0]).all():
            return None
        height, width = self.extremes[0].long().tolist()
        return height, width

    def forgotten(self) -> "PossibleSizes":
        return replace(self, extremes=_NONE_KNOWN)

    def agrees_with(self, other: "PossibleSizes") -> bool:
        """Whether each sample has the same size in both. Unknown sizes get the benefit of doubt."""
        if not (self.are_known and other.are_known):
            return True
        return torch.equal(self.extremes, other.extremes)


def any_of(options: Sequence[PossibleSizes], is_chosen_by_sample: bool) -> PossibleSizes:
    """The sizes where each sample, or else the whole batch, takes one of the `options`."""
    first = options[0]
    agree = all(first.agrees_with(other) for other in options)
    are_drawn = any(each.are_drawn for each in options) or (is_chosen_by_sample and not agree)
    trials = [each.tried_channels for each in options if each.tried_channels]
    are_complete = all(each.are_complete for each in options)
    extremes = first.extremes
    if not all(each.are_known for each in options):
        extremes = _NONE_KNOWN
    elif not agree:
        extremes = torch.cat([each.extremes for each in options])
    if len(extremes) > _MOST_LISTED:
        extremes, are_complete = most_extreme(extremes), False
    are_signals = any(each.are_signals for each in options)
    trial = trials[0] if trials else None
    return PossibleSizes(extremes, are_drawn, are_complete, are_signals, trial)


def most_extreme(sizes: Tensor) -> Tensor:
    """Those with the least and the greatest height, width, area and aspect ratio."""
    if not len(sizes):
        return sizes
    height, width = sizes.unbind(1)
    measures = torch.stack([height, width, height * width, height / width])
    return sizes[torch.cat([measures.argmin(1), measures.argmax(1)])]


def sizes_differ(cause: str, mixer: str | None = None) -> DimensionMismatchError:
    """The error for samples that need one size where the stage `mixer` or the pipeline's end is."""
    if mixer is None:
        place, other_way = "the pipeline ends", ", or to sample them, pass stack=False"
    else:
        place, other_way = f"{mixer} mixes images", ""
    return DimensionMismatchError(
        f"{cause} where {place}. Bring them to one size first, with ResizedCrop, "
        f"Resize((height, width)), Letterbox or Crop(size, pad_if_needed=True){other_way}."
    )


def drawn_sizes_differ(mixer: str | None = None) -> DimensionMismatchError:
    return sizes_differ("Each sample draws a size of its own, which it still has", mixer)


def actual_sizes_differ(
    sizes: Sequence[Sequence[int]], mixer: str | None = None
) -> DimensionMismatchError:
    other = next(place for place, size in enumerate(sizes) if size != sizes[0])
    first_text, other_text = ("{}×{}".format(*sizes[place]) for place in (0, other))
    return sizes_differ(f"images[0] is {first_text} and images[{other}] is {other_text}", mixer)
