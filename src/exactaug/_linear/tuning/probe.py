"""Whether a search is worth a backbone's time, from a few dozen of its calls.

Augmentation gains most where samples are fewest. So if it gains little for a fit to a few of them,
it gains less for the fit to all.
"""

from ..._core.tensors import to_working
from ..._stages.containers import Compose
from ..features.base import Features
from ..holdout import split_for_probe
from .objective import Objective, SearchSubset, gain, is_better
from .space import Space

_FEWEST, _MOST, _VIEWS = 24, 100, 3
# In standard errors, and as a share of the squared error.
_CLEARLY, _WORTH_A_SEARCH = 2, 0.1


def why_not_search(
    space: Space,
    data: SearchSubset,
    validation: SearchSubset | None,
    features: Features,
    are_classes: bool,
) -> str | None:
    """A note, or None if augmentation clearly helps."""
    data = data._replace(images=to_working(data.images))
    count = min(max(_FEWEST, 2 * data.targets.shape[1]), _MOST)
    is_fitted, is_held_out = split_for_probe(data.groups, count)
    few = data.only(is_fitted)
    # The final fit needs the others' features anyway, so they judge for nothing.
    if validation is None and is_held_out.sum() >= _FEWEST:
        validation = data.only(is_held_out)
    plain, augmented = (
        Objective(few, validation, features, views, are_classes).losses(stage)
        for views, stage in ((1, Compose([])), (_VIEWS, space.pipeline))
    )
    if is_better(augmented, plain, _CLEARLY, _WORTH_A_SEARCH):
        return None
    gained, noise = (each / (float(plain.mean()) or 1) for each in gain(augmented, plain))
    return (
        f"Augmentation adds little or nothing on these features: in a trial on {len(few.images)} "
        f"images it {'lowered' if gained > 0 else 'raised'} the held-out squared error by "
        f"{abs(gained):.0%} ± {2 * noise:.0%}. So the model has none, and no search was run for "
        "it. To search all the same, name a space (the command's --space)."
    )
