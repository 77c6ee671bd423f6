"""Labels that are text, as class indices and the names of the classes."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from .._core.errors import InvalidArgumentError


class ClassNames(NamedTuple):
    """In sorted order, as scikit-learn has them. `names` is None if the labels are no text."""

    names: list[str] | None

    @staticmethod
    def of(targets: Any) -> "ClassNames":
        texts = _texts_in("targets", targets)
        return ClassNames(None if texts is None else sorted(set(texts)))

    def indices(self, targets: Any, name: str = "targets") -> Any:
        texts = _texts_in(name, targets)
        if texts is None:
            return targets
        places = {each: place for place, each in enumerate(self.names or ())}
        unknown = sorted(set(texts) - set(places))
        if unknown:
            raise InvalidArgumentError(
                f"{name} has the class {unknown[0]!r}, which the training targets lack. Name the "
                "classes alike in both."
            )
        return torch.tensor([places[each] for each in texts], device="cpu")

    def held_out(self, name: str, given: Any) -> Any:
        """Validation or test data, with indices for its targets."""
        if not isinstance(given, (tuple, list)) or len(given) < 2:
            return given
        return given[0], self.indices(given[1], name), *given[2:]


def _texts_in(name: str, targets: Any) -> list[str] | None:
    is_listed = isinstance(targets, (list, tuple)) or getattr(targets, "ndim", None) == 1
    if not is_listed or isinstance(targets, Tensor):
        return None
    if isinstance(targets, np.ndarray) and targets.dtype.kind not in "UOT":
        return None
    are_text = [isinstance(each, str) for each in targets]
    if not any(are_text):
        return None
    if not all(are_text):
        raise InvalidArgumentError(
            f"{name}[{are_text.index(False)}] is no text, unlike other labels. Give every sample "
            "a class name, or leave it out."
        )
    return [str(each) for each in targets]
