"""How well a ridge fit under a pipeline does on samples that it has not seen."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import pad

from ..._moments.views.views import Views
from ..._ops.operation import Spec
from ..._stages.base import Stage
from ..._stages.pipeline import in_eval
from ..samples import Labelled

# In units of the mean eigenvalue.
_PENALTIES = (1e-5, 1e-4, 1e-3, 1e-2, 0.04, 0.15, 0.5, 1.5, 5, 20)


class Objective:
    """Each sample is left out in turn with all its views, in closed form; or the fit to them all is
    scored on `validation`. Targets are (N, K), in float64."""

    def __init__(
        self,
        data: Labelled,
        validation: Labelled | None,
        features: Callable[[Tensor], Tensor],
        views: int,
        are_classes: bool,
    ) -> None:
        self.data, self.validation, self.features = data, validation, features
        self.views, self.are_classes = views, are_classes
        self._plain: Tensor | None = None

    def losses(self, stage: Stage) -> Tensor:
        """Each held-out sample's squared error, at the best penalty. A cross-entropy would rest on
        the few samples that are wrong, and be too noisy to compare two strengths by."""
        (images, targets), scored = self.data, self.validation or self.data
        if self._plain is None:  # no strength changes what a pipeline does in eval mode
            self._plain = self.features(in_eval(stage, scored.images))
        views = Views(stage._steps(spec := Spec.of(images)), spec, feeds_linear=False)
        tiles = [make() for make in views.sobol(images, None, self.views, views.at_once(), 0)]
        rows = torch.cat(
            [self.features(t.images).unflatten(0, (len(images), -1)) for t in tiles], 1
        )
        scores = held_out_scores(rows, targets, self._plain, leaves_out=self.validation is None)
        wanted = scored.targets
        if self.are_classes:  # where the scores' size is of no account, so it gets its best value
            scores, wanted = (each - targets.mean(0) for each in (scores, wanted))
            gains = (scores * wanted).sum((1, 2)) / scores.square().sum((1, 2)).clamp(min=1e-300)
            scores = scores * gains.clamp(min=0)[:, None, None]
        losses = (scores - wanted).square().sum(2)
        return losses[losses.mean(1).nan_to_num(torch.inf).argmin()]


def held_out_scores(rows: Tensor, targets: Tensor, plain: Tensor, leaves_out: bool) -> Tensor:
    """Scores (penalties, M, K) for `plain` (M, D), from the views `rows` (N, V, D).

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
    for penalty in _PENALTIES:
        gains = pad(1 / (values + penalty * scale), (0, 1), value=1 / len(flat)).to(flat)
        weight = gains[:, None] * moments
        scores.append(plain @ weight)
        if leaves_out:
            scaled = along * gains
            free = torch.eye(views, device=flat.device) - scaled @ along.mT
            lifted = torch.linalg.solve_ex(free, targets[:, None] - along @ weight).result
            scores[-1] = scores[-1] - ((scaled @ plain[..., None]) * lifted).sum(1)
    return torch.stack(scores).double()
