"""Taking some rows of a plan, and joining the rows of several plans, as branches need."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from ..._core.errors import DimensionMismatchError
from ..._core.labels import map_tensors
from ..._kernels.recipe import Pieces, Recipe
from ..._kernels.sources import SelectedSources, Sources
from ..._kernels.taps import Sampling
from .layout import as_pieces, covering
from .plan import Plan


def taken(plan: Plan, rows: Tensor) -> Plan:
    """The plan of these samples alone."""
    plan = plan.with_table()
    sources = plan.sources
    recipe = plan.recipe
    if recipe is None or recipe.pieces is None or recipe.pieces.sources is None:
        sources = SelectedSources([sources], rows.numpy(force=True))
    if recipe is None:
        return Plan.of(sources, plan.mask_fill)
    rows = rows.to(plan.like.device)
    recipe = map_tensors(lambda table: table.index_select(0, rows), recipe)
    return _with_rows(plan, sources, recipe, plan.result_sizes().index_select(0, rows))


def consecutive(plan: Plan, rows: Tensor) -> Plan:
    """The same for a run of samples that are not mixed, whose part of a batch tensor stays one."""
    if not isinstance(plan.images, Tensor):
        return taken(plan, rows)
    run = slice(int(rows[0]), int(rows[-1]) + 1)
    recipe = map_tensors(lambda table: table[run], plan.recipe)
    return plan._replace(images=plan.images[run], like=plan.like[run], recipe=recipe)


def joined(plans: Sequence[Plan], dtype: torch.dtype | None = None) -> Plan:
    """One plan with the rows of all. Those that are only pieces stay pieces, so that a later crop
    still spares their pixels. Any other becomes a source, in `dtype` if that is given."""
    channels = sorted({plan.shape[0] for plan in plans})
    if len(channels) > 1:
        raise DimensionMismatchError(
            f"Some samples came out with {channels[0]} channels and some with {channels[-1]}. "
            "Make the branches and functions of the pipeline agree."
        )
    parts, interpolation, fill = _sharing_their_options(plans, dtype)
    sources = SelectedSources([part.sources for part in parts])
    if all(part.recipe is None for part in parts):
        return Plan.of(sources, plans[0].mask_fill)
    pieces = _joined_pieces(parts)._replace(interpolation=interpolation, fill=fill)
    whole = Plan.of(sources, plans[0].mask_fill)._replace(
        only_moves=all(part.only_moves for part in parts),
        only_permutes=False,
        only_frames=all(part.only_frames for part in parts),
    )
    sizes = torch.cat([part.result_sizes() for part in parts])
    return _with_rows(whole, sources, Recipe(Sampling((0, 0), interpolation), pieces), sizes)


def _with_rows(plan: Plan, sources: Sources, recipe: Recipe, sizes: Tensor) -> Plan:
    least, most = torch.stack(sizes.aminmax(dim=0)).long().tolist()
    differing = None if least == most else sizes
    sampling = recipe.sampling._replace(size=tuple(most))
    return plan._replace(
        images=sources,
        like=sources.like[:1].expand(len(sizes), -1, -1, -1),
        shape=(plan.shape[0], *most),
        sizes=differing,
        recipe=recipe._replace(sampling=sampling, sizes=differing),
    )


def _sharing_their_options(
    plans: Sequence[Plan], dtype: torch.dtype | None
) -> tuple[list[Plan], str, tuple[float, ...]]:
    """The plans, with those settled that cannot be pieces of one interpolation and one fill."""
    parts = []
    interpolation = fill = None
    for plan in plans:
        recipe = plan.recipe
        if recipe is not None and not plan.only_frames:
            pieces = recipe.pieces
            if (
                pieces is not None
                and not recipe._replace(pieces=None, sizes=None).tensors()
                and interpolation in (None, pieces.interpolation)
                and (pieces.places is None or fill in (None, pieces.fill))
            ):
                interpolation = pieces.interpolation
                fill = fill if pieces.places is None else pieces.fill
            else:
                plan = plan.settled(dtype)
        parts.append(plan.with_table())
    return parts, interpolation or "nearest", fill or ()


def _joined_pieces(parts: list[Plan]) -> Pieces:
    """Rows with fewer pieces than others get empty ones, of their first source."""
    each = [as_pieces(part.whole_recipe(), part.source_sizes()) for part in parts]
    most = max(pieces.windows.shape[1] for pieces in each)
    firsts = np.cumsum([0, *[len(part.sources) for part in parts]]).tolist()
    windows, places, numbers = [], [], []
    for part, pieces, first in zip(parts, each, firsts, strict=False):
        count = len(pieces.windows)
        lacking = most - pieces.windows.shape[1]
        own = pieces.sources
        if own is None:
            own = torch.arange(count, device=pieces.windows.device)[:, None]
        own_places = covering(part.result_sizes()) if pieces.places is None else pieces.places
        windows.append(torch.cat([pieces.windows, *[pieces.windows[:, :1]] * lacking], 1))
        numbers.append(torch.cat([own, *[own[:, :1]] * lacking], 1) + first)
        places.append(pad(own_places, (0, 0, 0, 0, 0, lacking)))
    has_places = any(pieces.places is not None for pieces in each)
    all_places = torch.cat(places) if has_places else None
    return Pieces(torch.cat(windows), "nearest", all_places, torch.cat(numbers))
