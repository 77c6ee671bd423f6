"""Whether the values that reach each stage suit it, before anything is drawn.

A stage may need intensities, or have a number that contradicts them, such as a fill of 114. Where
the `Scale` does not settle that, the values are looked at, but only where they come in: at the
input, and after a user's function. So what the pipeline's own noise makes of them is never refused.
"""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import cycle, islice
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

from .._core.errors import InvalidArgumentError
from .._core.scale import Scale, ValueRange
from .._core.tensors import is_recording, white_of
from .._ops.operation import Spec
from .._ops.samples.inputs import LOOKED_AT

# Values are far outside if, on average, they overshoot 0…1 and its margin by the mean excess.
# Noise of σ = 0.25 on black stays below that, and a photograph in −1…1 is several times above it.
_MARGIN = 0.25
_MEAN_EXCESS = 0.03
# A fill or a statistic may well lie outside the values, but not this many times as far out.
_FARTHEST = 10
_MOST_REMEMBERED = 1024
_MANY_UNITS = 50

INPUT = -1
UNIT = -2
UNKNOWN = -3
UNSCALED = -4

Maps = tuple[tuple[float, float], ...]
"""A gain and an offset, for all channels or for each."""


class Values(NamedTuple):
    """What is known of the values at one place in a pipeline."""

    scale: Scale
    origin: int
    """Where they last came in: as floats at the `INPUT`, as intensities (`UNIT`), as int16
    (`UNSCALED`), from somewhere `UNKNOWN`, or else from the function that has this `id`."""
    are_noisy: bool = False
    """Whether a draw may have taken them far outside their range."""
    maps: Maps = ()
    """What has been applied to them since."""

    @staticmethod
    def entering(scale: Scale) -> "Values":
        if scale.value_range is not None or scale.unit != 1:
            return Values(scale, UNIT)
        return Values(scale, UNSCALED if scale.dtype == torch.int16 else INPUT)

    def then(self, later: Maps) -> "Values":
        """After more maps. Where one side has a single map, it serves every channel."""
        if not self.maps:
            return Values(self.scale, self.origin, self.are_noisy, later)
        channels = max(len(self.maps), len(later))
        pairs = islice(zip(cycle(self.maps), cycle(later)), channels)
        maps = [
            (later_gain * gain, later_gain * offset + later_offset)
            for (gain, offset), (later_gain, later_offset) in pairs
        ]
        return self._replace(maps=tuple(maps))

    def begun(self, origin: int) -> "Values":
        """Values that come in anew from `origin`."""
        return Values(self.scale, origin, self.are_noisy)

    @property
    def are_intensities(self) -> bool:
        return self.origin == UNIT and not self.maps


class Demand(NamedTuple):
    """What a stage, or the output, asks of the `values` that reach it."""

    name: str
    values: Values
    number: float | None = None
    """A pixel's value that they must not contradict. With None, they must lie within 0…1."""


class Checked(Protocol):
    """What this module needs of a stage."""

    _kept_steps: dict[Any, Any]
    """Here it remembers the specs whose values have passed on an accelerator."""
    _is_trusted: bool

    def _values_after(self, values: Values, demands: list[Demand], spec: Spec) -> list[Values]: ...


def demands_of_numbers(name: str, numbers: Sequence[float], values: Values) -> list[Demand]:
    """The demand of an argument that is a pixel's value, if it is too large for intensities."""
    largest = max(numbers, key=abs, default=0)
    if abs(largest) <= _FARTHEST or values.scale.value_range is not None:
        return []
    return [Demand(name, values, largest)]


def has_many_units(value_range: ValueRange | None) -> bool:
    """Whether numbers that are meant for 0…1 would be plainly out of place in it."""
    return value_range is not None and value_range[1] - value_range[0] >= _MANY_UNITS


def checked(
    stage: Checked, spec: Spec, images: Callable[[], Tensor], dtype: torch.dtype | None = None
) -> Spec:
    """Refuses values that do not suit `stage`, or an output in `dtype`. Returns the spec with the
    demands that the results of the pipeline's functions must meet."""
    demands: list[Demand] = []
    ends = stage._values_after(Values.entering(spec.scale), demands, spec)
    if dtype is not None and white_of(dtype) != 1:
        name = f"{str(dtype).removeprefix('torch.')} output"
        demands += [Demand(name, end) for end in ends if not end.are_intensities]
    if not demands or stage._is_trusted:
        return spec
    for demand in demands:
        _refuse_unseen(demand)
    of_input = [demand for demand in demands if demand.values.origin == INPUT]
    if of_input:
        refuse_seen(stage, spec, of_input, images, "images")
    of_functions = tuple([demand for demand in demands if demand.values.origin >= 0])
    return spec._replace(demands=of_functions) if of_functions else spec


def _refuse_unseen(demand: Demand) -> None:
    """Refuse what is plain without a look at the values."""
    values = demand.values
    if demand.number is not None:
        if values.origin == UNIT and _contradicts(demand):
            raise _contradiction(demand, "are read as 0 to 1")
        return
    if values.origin == UNSCALED and not values.maps:
        raise InvalidArgumentError(
            f"{demand.name} needs to know black and white, and int16 has no scale of its own. "
            "State them: Compose([...], value_range=(low, high))."
        )
    ends: list[float] = []
    for gain, offset in values.maps:
        # A Normalize that shrinks may well bring floats of another range into 0…1.
        if gain >= 1 or values.origin == UNIT:
            ends += [offset, gain + offset]
    if not ends or -_MARGIN <= min(ends) <= max(ends) <= 1 + _MARGIN:
        return
    cause = "a Normalize that takes those"
    fix = "Pass dtype=torch.float32" if _is_output(demand) else "Put Normalize after it"
    if values.scale.is_reported_as_stored:
        cause = "the end of a value_range, which takes those"
        fix = "Put it inside the Compose that has the value_range"
    raise InvalidArgumentError(
        f"{demand.name} needs values from 0 to 1, but comes after {cause} to "
        f"{min(ends):.3g}…{max(ends):.3g}. {fix}."
    )


def _is_output(demand: Demand) -> bool:
    return demand.name.endswith(" output")


def _contradicts(demand: Demand) -> bool:
    """Whether its number lies far outside what the maps make of 0…1."""
    ends = [abs(end) for gain, offset in demand.values.maps for end in (offset, gain + offset)]
    return abs(demand.number or 0) > _FARTHEST * max([1, *ends])


def _contradiction(demand: Demand, finding: str) -> InvalidArgumentError:
    unit = demand.values.scale.unit
    stated = f"(0, {unit})" if unit != 1 else "(low, high)"
    return InvalidArgumentError(
        f"{demand.name} has the value {demand.number:g}, but the images {finding}. Pass it on that "
        f"scale, or state the data's own units: Compose([...], value_range={stated})."
    )


def may_look(stage: Checked, spec: Spec, what: str) -> bool:
    """Whether the values of `what` may be read now. Reading an accelerator's waits for it, so that
    is only done until a spec has passed once."""
    if is_recording():
        return False
    if spec.device.type == "cpu":
        return True
    is_captured = spec.device.type == "cuda" and torch.cuda.is_current_stream_capturing()
    return (spec, what) not in stage._kept_steps and not is_captured


def refuse_seen(
    stage: Checked, spec: Spec, demands: list[Demand], images: Callable[[], Tensor], what: str
) -> None:
    """Refuse `images`, which the error calls `what`, if they do not meet the `demands`."""
    if not may_look(stage, spec, what):
        return
    batch = images()
    of_unit = {demand.values.maps: demand for demand in reversed(demands) if demand.number is None}
    for maps, demand in of_unit.items():
        ends = far_ends(batch, maps)
        if ends:
            fix = (
                "Give Compose dtype=torch.float32"
                if _is_output(demand)
                else "Standardise them last"
            )
            raise InvalidArgumentError(
                f"{demand.name} needs values from 0 to 1, but from {what} it gets about "
                f"{ends[0]:.3g} to {ends[1]:.3g}. {fix}, or say which values are black and white, "
                "as Compose([...], value_range=(0, 255)) does. Clamp() removes an overshoot."
            )
    for demand in demands:
        if demand.number is not None and _contradicts(demand) and _lie_within_unit(batch):
            raise _contradiction(demand, "lie within 0…1")
    if not batch.is_cpu:
        if len(stage._kept_steps) >= _MOST_REMEMBERED:
            stage._kept_steps.clear()
        stage._kept_steps[spec, what] = True


def far_ends(images: Tensor, maps: Maps = ()) -> tuple[float, float] | None:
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


def _lie_within_unit(images: Tensor) -> bool:
    """Whether all do. A blank batch may be on any scale, and so does not count."""
    if not images.is_floating_point() or not images.numel():
        return False
    images = images.detach()
    try:
        # A few values nearly always settle it.
        for values in (images.take(_places(images.numel(), images.device)), images):
            if ((values < 0) | (values > 1)).any():
                return False
        return bool(((images > 0) & (images < 1)).any())
    except RuntimeError:  # as for `far_ends`
        return False


@lru_cache(maxsize=256)
def _places(count: int, device: torch.device) -> Tensor:
    """Steps of the golden ratio, which keep in step with no row, channel or sample."""
    with torch.inference_mode(False):
        places = torch.arange(min(count, LOOKED_AT), dtype=torch.float64, device="cpu")
        places = places if count <= LOOKED_AT else (places * (5**0.5 - 1) / 2) % 1 * count
        return places.long().to(device)
