"""The rules by which an operation joins a plan.

A plan holds, in this order: pieces, with the crops and flips after them; a warp, or else a filter
and flips; adjustments; colours and one box; and one mix. An operation joins only where the result
is that of the operations one after another. On a batch tensor plain torch takes them one at a
time, which is what tests these rules.
"""

import torch
from torch import Tensor

from ... import _kernels
from ..._core.tensors import choose, constant, kept_constant, working_dtype
from ..._kernels.adjustments import Adjustments
from ..._kernels.recipe import Pieces, Recipe
from ..._kernels.taps import Sampling
from ..control import Branch
from ..mixing import Mix
from ..operation import Operation
from ..pixelwise import AddNoise, AddPolynomial, Adjust, DropPixels, FillBox, Recolour
from ..resampling import Convolve, Movement, ResizeWindow, Warp
from . import layout
from .codes import as_codes, joined
from .plan import Plan


def extended(plan: Plan, operation: Operation) -> Plan | None:
    """The plan with the operation after it, or None if that takes another pass."""
    if len(plan.shape) != 3 or (plan.recipe is not None and plan.recipe.partners is not None):
        return None
    if isinstance(operation, Movement):
        return _with_movement(plan, operation)
    if plan.recipe is not None and plan.backend == "torch":
        return None
    recipe = plan.whole_recipe()
    adjustments = _as_adjustments(plan, operation, recipe)
    if adjustments is not None:
        operation = Adjust(operation.shape, adjustments)
    longer = _with_change(plan, recipe, operation)
    if longer is None or (plan.recipe is not None and not _has_kernel(plan, longer)):
        return None
    only_pastes = longer.partners is not None and longer.lambdas is None
    reads_neighbours = isinstance(operation, (Convolve, Adjust))
    return plan._replace(
        recipe=longer,
        only_moves=plan.only_moves and only_pastes,
        only_permutes=plan.only_permutes and not reads_neighbours,
        only_frames=False,
    )


def moved(plan: Plan, movement: Movement) -> Plan:
    """The plan with the movement after it, in a new pass if need be."""
    longer = extended(plan, movement) or extended(plan.settled(), movement)
    assert longer is not None
    return longer


def _has_kernel(plan: Plan, recipe: Recipe) -> bool:
    if plan.backend == "triton":
        return _kernels.fits_on_gpu(recipe, plan.shape[0])
    return plan.backend == "numba"


def _with_movement(plan: Plan, movement: Movement) -> Plan | None:
    is_turn_and_resize = _is_turn_and_resize(plan, movement)
    if movement.sizes is not None or is_turn_and_resize:
        plan = plan.with_table()
    if plan.recipe is None:
        longer: Recipe | None = movement.recipe()
    elif isinstance(movement, Warp):
        longer = _with_warp(plan, plan.recipe, movement)
    elif isinstance(movement, ResizeWindow) and plan.only_frames:
        pieces = layout.as_pieces(plan.recipe, plan.source_sizes())
        pieces = layout.resized(pieces, movement.windows, movement.interpolation)
        longer = Recipe(Sampling(movement.size, movement.interpolation), pieces)
    elif isinstance(movement, ResizeWindow) and is_turn_and_resize:
        longer = _resize_then_transpose(plan, plan.recipe, movement)
    else:
        longer = None
    # From a table every back end fuses movements, since a canvas may be far too large to draw.
    if longer is None or not (plan.recipe is None or plan.has_table or _has_kernel(plan, longer)):
        return None
    sizes = movement.differing_sizes()
    interpolates = longer.pieces is not None and longer.pieces.interpolation != "nearest"
    return Plan(
        plan.images,
        plan.like,
        plan.backend,
        shape=(plan.shape[0], *longer.sampling.size),
        sizes=sizes,
        mask_fill=plan.mask_fill,
        recipe=longer if longer.sizes is sizes else longer._replace(sizes=sizes),
        only_moves=plan.only_moves and (isinstance(movement, Warp) or not interpolates),
        only_permutes=plan.only_permutes and movement.permutes,
        only_frames=plan.only_frames and movement.is_frame,
    )


def _is_turn_and_resize(plan: Plan, movement: Movement) -> bool:
    """Whether a quarter turn and a resize meet, in either order. The turn can then read the resized
    canvas, which only the CPU does within one pass, and only from a table."""
    recipe = plan.recipe
    if recipe is None or plan.backend != "numba" or plan.mask_fill is not None:
        return False
    if isinstance(movement, ResizeWindow):
        return plan.only_permutes and plan.only_moves and not plan.only_frames
    is_only_resize = recipe.pieces is not None and not recipe._replace(pieces=None).tensors()
    return is_only_resize and movement.permutes and not movement.is_frame


def _resize_then_transpose(plan: Plan, turns: Recipe, resize: ResizeWindow) -> Recipe:
    """Flips and turns are flips and then, for some samples, a swap of the axes. A resize after that
    swap is the same as one before it with its own axes swapped."""
    assert turns.matrices is not None
    is_swapped = turns.matrices[:, 0, 0] == 0
    flips = choose(is_swapped, turns.matrices[:, :, [1, 0, 2]], turns.matrices)
    windows = choose(is_swapped, resize.windows.flip(1), resize.windows)
    sizes = resize.result_sizes()
    pieces = layout.as_pieces(turns._replace(matrices=flips), plan.source_sizes())
    pieces = layout.resized(pieces, windows, resize.interpolation)
    pieces = pieces._replace(sizes=choose(is_swapped, sizes.flip(1), sizes))
    unmoved = constant(((1, 0, 0), (0, 1, 0)), flips, plan.count)
    swaps = choose(is_swapped, unmoved.flip(1), unmoved)
    return Recipe(Sampling(resize.size), pieces, matrices=swaps)


def _with_warp(plan: Plan, recipe: Recipe, warp: Warp) -> Recipe | None:
    if recipe.shifts is not None or recipe.erased is not None or recipe.adjustments:
        return None
    if recipe.kernels is not None and warp.kind != "flip":
        return None
    if recipe.pieces is not None and recipe.matrices is None:
        return _pieces_with_warp(plan, recipe, recipe.pieces, warp)
    if warp.bends:
        return None
    # Colours commute with a warp that reads no padding. A nearest warp breaks its ties one way, so
    # it does not commute with an earlier flip.
    stays_inside = warp.permutes or warp.kind == "window"
    may_read_outside = plan.only_permutes and plan.only_moves
    has_ties = recipe.matrices is not None and warp.kind != "whole" and warp.sampling.nearest
    if not stays_inside and (has_ties or not may_read_outside):
        return None
    matrices = warp.matrices
    if recipe.matrices is not None:
        matrices = (recipe.matrices[:, :, :2, None] * matrices[:, None]).sum(2)
        matrices[:, :, 2] += recipe.matrices[:, :, 2]
    sampling = recipe.sampling._replace(size=warp.sampling.size) if stays_inside else warp.sampling
    return recipe._replace(matrices=matrices, sampling=sampling)


def _pieces_with_warp(plan: Plan, recipe: Recipe, pieces: Pieces, warp: Warp) -> Recipe | None:
    """A crop or a flip moves the pieces, and any other warp reads their canvas."""
    if not warp.is_frame:
        if not plan.has_table or recipe.colours is not None or warp.sampling.padding != "zeros":
            return None
        sizes, fill = plan.result_sizes(), warp.sampling.fill
        if warp.kind != "whole" or not (fill == pieces.fill or layout.is_covered(pieces, sizes)):
            return warp.recipe()._replace(pieces=pieces._replace(sizes=sizes))
        places = layout.covering(sizes) if pieces.places is None else pieces.places
        pieces = pieces._replace(places=places, fill=fill)
    pieces = layout.framed(pieces, warp.matrices, warp.result_sizes())
    sampling = recipe.sampling._replace(size=warp.sampling.size)
    return recipe._replace(pieces=pieces, sampling=sampling)


def _with_change(plan: Plan, recipe: Recipe, operation: Operation) -> Recipe | None:
    """The recipe with an operation that moves no pixel of a sample."""
    if isinstance(operation, Recolour):
        return _with_colours(plan, recipe, operation)
    if isinstance(operation, AddPolynomial) and operation.amounts.shape[1] == 1:
        return _with_colours(plan, recipe, operation.as_offset())
    if isinstance(operation, Adjust):
        return _with_adjustments(recipe, operation.table)
    if isinstance(operation, Convolve):
        return operation.recipe() if plan.recipe is None else None
    if isinstance(operation, FillBox):
        return _with_box(plan, recipe, operation)
    if plan.has_table:  # its rows are rendered a few at a time, so they cannot see their partners
        return None
    if isinstance(operation, Mix):
        return _with_mix(plan, recipe, operation)
    return _with_mixes(plan, recipe, operation) if isinstance(operation, Branch) else None


def _as_adjustments(plan: Plan, operation: Operation, recipe: Recipe) -> Adjustments | None:
    """The operation as codes, where that saves a pass."""
    is_late_filter = isinstance(operation, Convolve) and plan.recipe is not None
    is_late_grey = isinstance(operation, Recolour) and recipe.adjustments and recipe.colours is None
    has_no_other_form = isinstance(operation, (AddNoise, DropPixels))
    if is_late_filter or is_late_grey or has_no_other_form:
        return as_codes(operation, plan.has_linear_codes)
    return None


def _with_adjustments(recipe: Recipe, later: Adjustments) -> Recipe | None:
    if recipe.colours is not None or recipe.erased is not None:
        return None
    table = later if recipe.adjustments is None else joined(recipe.adjustments, later)
    return None if table is None else recipe._replace(adjustments=table)


def _with_colours(plan: Plan, recipe: Recipe, colours: Recolour) -> Recipe | None:
    if recipe.seeds is not None:
        return None
    matrix, offset = colours.matrix, colours.offset
    if colours.of_means is not None:
        # The means are taken of the sources, so no pixel may have been dropped or blended.
        if plan.has_table or not plan.only_permutes or recipe.erased is not None:
            return None
        means = _mapped(
            recipe.colours, recipe.offsets, _kernels.channel_means(plan.like).to(matrix)
        )
        offset = (means * colours.of_means).sum(1, keepdim=True).expand_as(means)
    return recipe._replace(
        colours=matrix if recipe.colours is None else _product(matrix, recipe.colours),
        offsets=offset if recipe.offsets is None else _mapped(matrix, offset, recipe.offsets),
        fills=None if recipe.fills is None else _mapped(matrix, offset, recipe.fills),
    )


def _with_box(plan: Plan, recipe: Recipe, box: FillBox) -> Recipe | None:
    if recipe.erased is not None:
        return None
    row = box.fill * (plan.shape[0] // len(box.fill))
    fills = kept_constant(row, working_dtype(plan.like.dtype), box.boxes.device, plan.count)
    return recipe._replace(erased=box.boxes, fills=fills, seeds=box.seeds)


def _with_mix(plan: Plan, recipe: Recipe, mix: Mix) -> Recipe | None:
    # By itself, mixing has simpler kernels.
    if plan.recipe is None or mix.mixer.spatial_dims not in (None, 2):
        return None
    return recipe._replace(partners=mix.partners, lambdas=mix.blend_weights, pasted=mix.boxes)


def _with_mixes(plan: Plan, recipe: Recipe, branch: Branch) -> Recipe | None:
    """A choice between mixings, or none, is one mix with a row from each sample's branch."""
    mixes = mixes_of(branch)
    if not mixes or plan.backend == "torch" or not (branch.per_sample or plan.recipe):
        return None
    partners = torch.arange(len(branch.choice), device=branch.choice.device)
    lambdas: Tensor | None = None
    boxes: Tensor | None = None
    for chosen, mix in mixes:
        partners = choose(chosen, mix.partners, partners)
        if mix.boxes is None:
            lambdas = choose(chosen, mix.lambdas, 1.0 if lambdas is None else lambdas)
        else:
            boxes = choose(chosen, mix.boxes, 0 if boxes is None else boxes)
    return recipe._replace(partners=partners, lambdas=lambdas, pasted=boxes)


def mixes_of(branch: Branch) -> list[tuple[Tensor, Mix]]:
    """Who takes each mix, if every program is empty or one mix that a plan can hold."""
    mixes = []
    for number, program in enumerate(branch.programs):
        for mix in program:
            if program[1:] or not isinstance(mix, Mix) or mix.mixer.spatial_dims not in (None, 2):
                return []
            mixes.append((branch.choice == number, mix))
    return mixes


def _mapped(matrix: Tensor | None, offset: Tensor | None, colours: Tensor) -> Tensor:
    """Each sample's colour map, diagonal (B, C) or full (B, C, C), applied to a colour (B, C)."""
    if matrix is not None:
        colours = matrix * colours if matrix.ndim == 2 else (matrix * colours[:, None]).sum(2)
    return colours if offset is None else colours + offset


def _product(later: Tensor, earlier: Tensor) -> Tensor:
    """The colour matrices of one map after another. Each is diagonal (B, C) or full (B, C, C)."""
    if later.ndim == 2:
        return later * earlier if earlier.ndim == 2 else later[..., None] * earlier
    if earlier.ndim == 2:
        return later * earlier[:, None]
    return (later[..., None] * earlier[:, None]).sum(2)
