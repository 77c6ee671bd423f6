"""A stage's `invert`: from a kept draw to the way back."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from .._core.errors import InvalidArgumentError
from .._core.pictures.orientation import ORIENTATIONS
from .._core.scale import Scale
from .._core.tensors import CPU, working_dtype
from .._kernels.taps import Sampling
from .._ops.inverting import Inverter
from .._ops.operation import Program, Spec
from .._ops.resampling import Warp
from .._ops.sizes import PossibleSizes
from .._ops.targets.base import Target
from .._ops.targets.box_formats import Confirmed
from .._ops.targets.instances import instances_among, read_instances
from .._ops.targets.motion import HALF_A_PIXEL_BACK, HALF_A_PIXEL_ON, Motion
from .._ops.targets.options import Options
from .._ops.tracing import Leg, legs_of
from .._ops.way_back import returns
from .params import Params


def spec_of(params: Params) -> Spec:
    """That of the images which the draw was made for."""
    if len(params._shape) != 3 or params._sides == []:
        raise InvalidArgumentError(
            "invert needs a draw for images (C, H, W) that has their sizes. Draw again."
        )
    dtype = params._notes.get("dtype", torch.float32)
    spec = Spec(params._shape, working_dtype(dtype), CPU, params._count, scale=Scale.of(dtype))
    sizes = PossibleSizes.of(params._sides) if params._sides else None
    if sizes is not None and params._notes.get("are_signals"):
        sizes = PossibleSizes(are_signals=True)
    return spec._replace(sizes=sizes, frames=params._notes.get("frames", 1), mode=params._mode)


def note_boxes(params: Params, targets: Sequence[Target]) -> None:
    """Keep in the draw the boxes that its crop depends on."""
    instances = instances_among(targets, "IoUCrop")
    boxes, samples = instances.boxes()
    params._notes.pop("boxes", None)
    if not instances.has_rotated_boxes:
        each = [boxes[samples == sample].reshape(-1, 4) for sample in range(params._count)]
        params._notes["boxes"] = list(map(torch.from_numpy, each))


def inverted(
    program: Program,
    params: Params,
    predictions: dict[str, Any],
    fill: Any,
    stated: dict[str, Any],
    needs_boxes: bool,
) -> Any:
    """`program` is that of the draw, and `stated` has the options that the user has given."""
    given = {name: value for name, value in predictions.items() if value is not None}
    if not given:
        raise InvalidArgumentError("invert got nothing. Pass aligned=, masks= or instances=.")
    notes = params._notes
    sides = np.array(params._sides or [params._shape[1:]] * params._count)
    if needs_boxes and params._mode is not False and "boxes" not in notes:
        raise InvalidArgumentError(
            "IoUCrop depends on where the objects are, and this draw has not met any. First call "
            "the pipeline with params= and with instances= that have upright boxes."
        )
    legs, output_sides = legs_of(
        program, params._shape[0], sides, _boxes_of_the_call(params, sides)
    )
    if notes.get("files"):
        leg, sides = _from_files(np.array(notes["files"]), sides)
        legs.insert(0, leg)
    ways = list(returns(legs, sides, output_sides))
    inverter = Inverter(ways, notes.get("form", "batch"), notes.get("padded_size"))
    known = {name: notes[name] for name in stated if name in notes}
    options = Options(**known | {name: it for name, it in stated.items() if it is not None})
    results = [
        inverter.instances(value, options)
        if name == "instances"
        else inverter.planes(name, value, fill)
        for name, value in given.items()
    ]
    return results[0] if len(results) == 1 else tuple(results)


def _boxes_of_the_call(params: Params, sides: np.ndarray) -> tuple[Target, ...]:
    if "boxes" not in params._notes:
        return ()
    dicts = [{"boxes": boxes} for boxes in params._notes["boxes"]]
    return read_instances(dicts, sides.tolist(), False, Options(box_format=Confirmed("xyxy")))


def _from_files(files: np.ndarray, sides: np.ndarray) -> tuple[Leg, np.ndarray]:
    """The leg from the pixels that targets mark to those that the pipeline got, and the former's
    sides. `files` (B, 3) has each one's upright sides, and the turn if the stored pixels count."""
    matrices = []
    marked_sides = []
    for (height, width, turn), (own_height, own_width) in zip(files, sides, strict=True):
        swaps_axes, reverses_rows, reverses_columns, _ = ORIENTATIONS[turn]
        to_file = np.diag([width / own_width, height / own_height, 1])
        if reverses_columns:
            to_file[0] = -to_file[0] + [0, 0, width]
        if reverses_rows:
            to_file[1] = -to_file[1] + [0, 0, height]
        to_file = to_file[[1, 0, 2]] if swaps_axes else to_file
        matrices.append((HALF_A_PIXEL_BACK @ to_file @ HALF_A_PIXEL_ON)[:2])
        marked_sides.append((width, height) if swaps_axes else (height, width))
    height, width = sides.max(0).tolist()
    warp = Warp(
        (1, *np.max(marked_sides, 0).tolist()),
        torch.from_numpy(np.array(matrices)),
        Sampling((height, width)),
        sizes=torch.from_numpy(sides).double(),
    )
    return Leg(np.arange(len(sides)), Motion(warp)), np.array(marked_sides)
