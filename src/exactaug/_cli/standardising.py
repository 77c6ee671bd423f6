"""Separate measurements on unlike scales, brought to one so that they count alike."""

import re

import numpy as np

from .._data.arrays import ArraySplit
from .._data.dataset import Dataset
from .._data.tables.layout import pattern_of
from .._data.tables.roles import SHORTEST_SERIES
from .._linear.familiarity import in_units
from .._linear.model import LinearModel

_COUNT_BEGINS = re.compile(r"\D*0*[0-3]")
_LIKE_SCALES, _ROWS_MEASURED = 10, 20_000


def standardise(dataset: Dataset, is_wanted: bool | None) -> None:
    """From here on the splits give standardised rows, to every pipeline and fit. Unless the
    user says whether that `is_wanted`, the columns decide."""
    train = dataset.train
    if not isinstance(train, ArraySplit) or train.shape[:2] != (1, 1) or train.scale.are_bytes:
        return
    values = train.first(_ROWS_MEASURED).images.flatten(1).double().numpy()
    varies = np.ptp(values, axis=0) > 0
    means, scales = values.mean(0), np.where(varies, values.std(0), 1)
    is_unlike = varies.any() and scales[varies].max() > _LIKE_SCALES * scales[varies].min()
    if is_wanted is None:
        is_wanted = is_unlike and not _is_a_signal(dataset.columns or [], values - means)
        if is_wanted:
            dataset.notes.append(
                "The columns have unlike scales, so they are standardised for the fit, before any "
                "pipeline; --no-standardise changes that. The model takes them in their own units."
            )
    for split in dataset.splits if is_wanted else ():
        split.standard = means, scales


def _is_a_signal(names: list[str], deviations: np.ndarray) -> bool:
    """A signal has one unit, and its quiet parts should stay quiet. Its columns are named for
    places on an axis or, if they are merely counted, neighbours move together."""
    if deviations.shape[1] < SHORTEST_SERIES or len(set(map(pattern_of, names))) > 1:
        return False
    if names and not _COUNT_BEGINS.fullmatch(names[0]):
        return True
    return 2 * (deviations[:, 1:] * deviations[:, :-1]).sum() > (deviations**2).sum()


def in_own_units(model: LinearModel, dataset: Dataset) -> LinearModel:
    """Has a model of standardised rows take them as they are stored: through its weights, unless
    something comes before those."""
    if dataset.train.standard is not None:
        means, scales = map(model.weight.new_tensor, dataset.train.standard)
        if model.features or model.aug._in_turn():
            model.column_means, model.column_scales = means.tolist(), scales.tolist()
        else:
            model.bias.sub_(model.weight.div_(scales) @ means)
            profile = model._profiled()
            model._profile = profile and in_units(profile, means, scales)
    return model
