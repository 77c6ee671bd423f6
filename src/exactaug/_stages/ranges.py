"""Following the scale of the values through a pipeline, to the stages that need 0…1.

Values are looked at only where they come in: at the input, and after a user's function. So what
the pipeline's own noise makes of them is never refused.
"""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._core.errors import InvalidArgumentError
from .._core.tensors import is_recording
from .._ops.operation import Spec
from .._ops.samples.inputs import LOOKED_AT

# Values are far outside if, on average, they overshoot 0…1 and its margin by the mean excess.
# Noise of σ = 0.25 on black stays below that, and a photograph in −1…1 is several times above it.
_MARGIN, _MEAN_EXCESS = 0.25, 0.03
_MOST_REMEMBERED = 1024

INPUT, UNIT, UNKNOWN = -1, -2, -3
"""Where values come from, beside the `id` of a function. `UNIT` ones are known to lie in 0…1."""

BYTES_OUT = "uint8 output"


class Scaling(NamedTuple):
    """The values are gain·x + offset, channel by channel, for the x at `origin`. `are_bytes` says
    that a call which ended here would return uint8, and `are_noisy` that a draw may overshoot."""

    origin: int
    are_bytes: bool = False
    are_noisy: bool = False
    maps: tuple[tuple[float, float], ...] = ()

    def then(self, after: tuple[tuple[float, float], ...]) -> "Scaling":
        before = self.maps
        pairs = zip(before * len(after), after * len(before), strict=True)
        maps = [(g * gain, g * offset + o) for (gain, offset), (g, o) in pairs]
        return Scaling(
            self.origin, False, self.are_noisy, tuple(maps[: max(len(before), len(after))])
        )

    def begun(self, origin: int) -> "Scaling":
        return Scaling(origin, self.are_bytes, self.are_noisy)


class Note(NamedTuple):
    """`scale` reaches the stage `name`, which needs 0…1, or else the function with this `id`."""

    name: str
    scale: Scaling
    id: int | None = None


_FLOATS, _BYTES = Scaling(INPUT), Scaling(UNIT, are_bytes=True)


def checked(
    stage: Any, spec: Spec, images: Callable[[], Tensor], dtype: torch.dtype | None = None
) -> Spec:
    """Refuses what `stage`, or an output in `dtype`, would clamp away. Returns the spec with the
    notes that the pipeline's functions need."""
    notes: list[Note] = []
    start = _BYTES if spec.of_bytes else _FLOATS
    ends = stage._scales(start, notes, spec)
    if dtype is torch.uint8:
        notes += [Note(BYTES_OUT, end) for end in ends if end.maps or end.origin != UNIT]
    if not notes:
        return spec
    needs = [note for note in notes if note.id is None]
    for name, scale, _ in needs:
        # A Normalize that shrinks may well bring floats of another range into 0…1.
        ends = [
            end
            for gain, offset in scale.maps
            if gain >= 1 or scale.origin == UNIT
            for end in (offset, gain + offset)
        ]
        if ends and not -_MARGIN <= min(ends) <= max(ends) <= 1 + _MARGIN:
            fix = "Pass dtype=torch.float32" if name == BYTES_OUT else "Put Normalize after it"
            raise InvalidArgumentError(
                f"{name} needs values from 0 to 1, but comes after a Normalize that takes those "
                f"to {min(ends):.3g}…{max(ends):.3g}. {fix}."
            )
    if needs := [note for note in needs if note.scale.origin == INPUT]:
        refuse_far(stage, spec, needs, images, "images")
    return spec._replace(notes=tuple(notes)) if any(n.id is not None for n in notes) else spec


def may_look(stage: Any, spec: Spec, what: str) -> bool:
    """Reading an accelerator's values waits for it, so that is done until a spec has passed."""
    if is_recording():
        return False
    if spec.device.type == "cpu":
        return True
    is_captured = spec.device.type == "cuda" and torch.cuda.is_current_stream_capturing()
    return (spec, what) not in stage._kept_steps and not is_captured


def refuse_far(
    stage: Any, spec: Spec, needs: list[Note], images: Callable[[], Tensor], what: str
) -> None:
    if not may_look(stage, spec, what):
        return
    batch = images()
    for maps, name in {note.scale.maps: note.name for note in reversed(needs)}.items():
        if ends := far_ends(batch, maps):
            fix = "Give Compose dtype=torch.float32, or bring" if name == BYTES_OUT else "Bring"
            raise InvalidArgumentError(
                f"{name} needs values from 0 to 1, but from {what} it gets about {ends[0]:.3g} to "
                f"{ends[1]:.3g}. {fix} them to 0…1 first, as Normalize(0, 255) does for 0…255 and "
                "Clamp() for an overshoot, and standardise them last."
            )
    if not batch.is_cpu:
        if len(stage._kept_steps) >= _MOST_REMEMBERED:
            stage._kept_steps.clear()
        stage._kept_steps[spec, what] = True


def far_ends(images: Tensor, maps: tuple = ()) -> tuple[float, float] | None:
    """The least and the greatest of a few hundred values, if those lie far outside 0…1."""
    if not images.is_floating_point() or not images.numel():
        return None
    places = _places(images.numel(), images.device)
    try:
        values = images.detach().take(places)
        if len(maps) in (1, images.shape[1]):
            rows = torch.tensor(maps, device=images.device)
            gains, offsets = rows[places // math.prod(images.shape[2:]) % len(maps)].T
            values = values * gains + offsets
        low, high = values.aminmax()
        if low.item() >= -_MARGIN and high.item() <= 1 + _MARGIN:
            return None
    except RuntimeError:  # under vmap, or on the meta device, there are no values to read
        return None
    values = values.float().nan_to_num(0.5, 0.5, 0.5)
    excess = (values - values.clamp(-_MARGIN, 1 + _MARGIN)).abs().mean()
    return (float(values.min()), float(values.max())) if excess > _MEAN_EXCESS else None


@lru_cache(maxsize=256)
def _places(count: int, device: torch.device) -> Tensor:
    """Steps of the golden ratio, which keep in step with no row, channel or sample."""
    with torch.inference_mode(False):
        places = torch.arange(min(count, LOOKED_AT), dtype=torch.float64, device="cpu")
        places = places if count <= LOOKED_AT else (places * (5**0.5 - 1) / 2) % 1 * count
        return places.long().to(device)
