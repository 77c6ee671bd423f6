"""Ridge fits that leave out each group in turn, in closed form."""

import torch
from torch import Tensor
from torch.nn.functional import pad

# In units of the mean eigenvalue.
_PENALTIES = (1e-5, 1e-4, 1e-3, 1e-2, 0.04, 0.15, 0.5, 1.5, 5, 20)


def held_out_scores(rows: Tensor, targets: Tensor, plain: Tensor, groups: Tensor | None) -> Tensor:
    """Scores (penalties, M, K) for `plain` (M, D), from the views `rows` (N, V, D). With
    `groups`, `plain` is of the same samples, and each is scored without its group.

    With A = XᵀX + λ and H = X A⁻¹ Xᵀ, leaving out the rows Xᵢ takes A⁻¹ Xᵢᵀ (1 − Hᵢᵢ)⁻¹ rᵢ off the
    weights, where rᵢ are their residuals. In the eigenvectors of XᵀX, A is diagonal for every λ.
    """
    (count, views, size), centre = rows.shape, rows.mean((0, 1))
    flat, plain = (rows - centre).flatten(0, 1), plain - centre
    is_tall = len(flat) >= size
    values, vectors = torch.linalg.eigh((flat.T @ flat if is_tall else flat @ flat.T).double())
    kept = values > 30 * torch.finfo(flat.dtype).eps * values[-1]
    values, vectors = values[kept], vectors[:, kept]
    basis = vectors.to(flat) if is_tall else flat.T @ (vectors / values.sqrt()).to(flat)
    # The intercept is one more direction, with no penalty.
    along, plain = (pad(each @ basis, (0, 1), value=1) for each in (flat, plain))
    along, targets = along.unflatten(0, (count, views)), targets.to(flat)
    moments, scale, scores = along.sum(1).T @ targets, values.sum() / size, []
    batches = [] if groups is None else _by_size(groups.to(flat.device))
    for penalty in _PENALTIES:
        gains = pad(1 / (values + penalty * scale), (0, 1), value=1 / len(flat)).to(flat)
        weight = gains[:, None] * moments
        scores.append(plain @ weight)
        for members in batches:
            own = along[members].flatten(1, 2)
            scaled = own * gains
            free = torch.eye(own.shape[1], device=flat.device) - scaled @ own.mT
            missed = targets[members].repeat_interleave(views, 1) - own @ weight
            lifted = torch.linalg.solve_ex(free, missed).result
            scores[-1][members] -= plain[members] @ scaled.mT @ lifted
    return torch.stack(scores).double()


def _by_size(groups: Tensor) -> list[Tensor]:
    """The rows (G, S) of the groups of each size S."""
    _, members, sizes = groups.unique(return_inverse=True, return_counts=True)
    order = members.argsort(stable=True)
    return [order[sizes[members[order]] == size].view(-1, size) for size in sizes.unique().tolist()]
