"""The training samples whose label is most likely wrong, by the fits that did not see them."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from .holdout import groups_by_class
from .model import LinearModel
from .samples import Samples

Suspect = dict[str, Any]
"""A row's `index`, its `label`, what is `predicted` instead, and for a class that `probability`."""

# In deviations that are read from the median, which wrong values do not inflate.
_FAR, _MEDIAN_OF_A_NORMAL = 4, 0.6745


def suspects_among(samples: Samples, model: LinearModel, scores: Iterable[Tensor]) -> list[Suspect]:
    """Likeliest first. `scores` are the held-out ones of all `samples`, a part at a time."""
    rows, classes = torch.from_numpy(samples.rows), samples.classes
    if classes is None:
        labels = samples.targets.view(len(rows), -1)
        predicted = torch.cat(list(scores)).cpu()
        misses = (predicted - labels).abs()
        usual = misses.median(0).values / _MEDIAN_OF_A_NORMAL + 1e-4 * labels.std(0)
        doubts = (misses / usual).nan_to_num().amax(1) - _FAR
        columns = {"label": labels.squeeze(1), "predicted": predicted.squeeze(1)}
    else:
        labels, parts, done = torch.from_numpy(classes[samples.rows]), [], 0
        for part in scores:
            chances = model._needed_calibration()(part).softmax(1).cpu()
            own = chances.gather(1, labels[done : (done := done + len(part)), None])[:, 0]
            parts.append((own, *chances.max(1)))
        own, most, predicted = map(torch.cat, zip(*parts, strict=True))
        # No fit knows a class without its only group.
        is_known = torch.from_numpy(groups_by_class(labels.numpy(), samples.row_groups) > 1)[labels]
        if (targets := samples.targets).ndim == 2:  # a sample of several classes has no one label
            is_known &= (targets > 0).any(1) & ((targets == 1).sum(1) < 2)
        doubts = (most - own) * is_known
        columns = {"label": labels, "predicted": predicted, "probability": most}
    order = doubts.argsort(descending=True, stable=True)[: int((doubts > 0).sum())]
    listed = {name: each[order].tolist() for name, each in ({"index": rows} | columns).items()}
    return [dict(zip(listed, row, strict=True)) for row in zip(*listed.values(), strict=True)]
