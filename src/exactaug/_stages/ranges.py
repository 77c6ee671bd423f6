"""Following the scale of the values through a pipeline, to the stages that need 0…1.

Values are looked at only where they come in: at the input, and after a user's function. So what
the pipeline's own noise makes of them is never refused.
"""

import math
from collections.abc import Callable
from functools import lru_cache
from itertools import cycle, islice
from typing import Any, NamedTuple, Protocol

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
    """The scale of the values at one place in a pipeline."""

    origin: int
    """Where they last came in: `INPUT`, `UNIT`, `UNKNOWN`, or the `id` of a function."""
    are_bytes: bool = False
    """Whether a call that ended here would return uint8."""
    are_noisy: bool = False
    """Whether a draw may have taken them far outside their range."""
    maps: tuple[tuple[float, float], ...] = ()
    """A gain and an offset, for all channels or for each, that have been applied since."""

    def then(self, after: tuple[tuple[float, float], ...]) -> "Scaling":
        """The scale after more maps. Where one side has a single map, it serves every channel."""
        channels = max(len(self.maps), len(after))
        pairs = zip(cycle(self.maps), cycle(after))
        maps = [
            (later_gain * gain, later_gain * offset + later_offset)
            for (gain, offset), (later_gain, later_offset) in islice(pairs, channels)
        ]
        return Scaling(self.origin, False, self.are_noisy, tuple(maps))

    def begun(self, origin: int) -> "Scaling":
        """The scale of values that come in anew from `origin`."""
        return Scaling(origin, self.are_bytes, self.are_noisy)


class Note(NamedTuple):
    """`scale` reaches the stage `name`, which needs 0…1, or else the function with this `id`."""

    name: str
    scale: Scaling
    id: int | None = None


class Scaled(Protocol):
    """What this module needs of a stage."""

    _kept_steps: dict[Any, Any]
    """Here it remembers the specs whose values have passed on an accelerator."""

    def _scales(self, scale: Scaling, notes: list[Note], spec: Spec) -> list[Scaling]: ...


_FLOATS = Scaling(INPUT)
_BYTES = Scaling(UNIT, are_bytes=True)


def checked(
    stage: Scaled, spec: Spec, images: Callable[[], Tensor], dtype: torch.dtype | None = None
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
    for need in needs:
        if need.scale.maps:
            _refuse_normalised(need)
    needs_of_input = [need for need in needs if need.scale.origin == INPUT]
    if needs_of_input:
        refuse_far(stage, spec, needs_of_input, images, "images")
    has_functions = len(needs) < len(notes)
    return spec._replace(notes=tuple(notes)) if has_functions else spec


def _refuse_normalised(need: Note) -> None:
    """Refuse a stage that needs 0…1 after maps that take 0 or 1 far from there."""
    ends: list[float] = []
    for gain, offset in need.scale.maps:
        # A Normalize that shrinks may well bring floats of another range into 0…1.
        if gain >= 1 or need.scale.origin == UNIT:
            ends += [offset, gain + offset]
    if ends and not -_MARGIN <= min(ends) <= max(ends) <= 1 + _MARGIN:
        fix = "Pass dtype=torch.float32" if need.name == BYTES_OUT else "Put Normalize after it"
        raise InvalidArgumentError(
            f"{need.name} needs values from 0 to 1, but comes after a Normalize that takes those "
            f"to {min(ends):.3g}…{max(ends):.3g}. {fix}."
        )


def may_look(stage: Scaled, spec: Spec, what: str) -> bool:
    """Whether the values of `what` may be read now. Reading an accelerator's waits for it, so that
    is only done until a spec has passed once."""
    if is_recording():
        return False
    if spec.device.type == "cpu":
        return True
    is_captured = spec.device.type == "cuda" and torch.cuda.is_current_stream_capturing()
    return (spec, what) not in stage._kept_steps and not is_captured


def refuse_far(
    stage: Scaled, spec: Spec, needs: list[Note], images: Callable[[], Tensor], what: str
) -> None:
    """Refuse `images`, which the error calls `what`, if they are far from what a stage `needs`."""
    if not may_look(stage, spec, what):
        return
    batch = images()
    for maps, name in {note.scale.maps: note.name for note in reversed(needs)}.items():
        ends = far_ends(batch, maps)
        if ends:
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
            channels = places // math.prod(images.shape[2:]) % len(maps)
            gains, offsets = rows[channels].T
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
