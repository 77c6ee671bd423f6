"""An even sample of the data in bounded memory, the same however the rows came batched."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from .batches import Block
from .collect import hashes

_MOST_ROWS, _MOST_VALUES = 2000, 2**24


class Reservoir:
    """Keeps the rows whose places have the least hashes: `rows` is their images, dense targets,
    weights and folds."""

    def __init__(self) -> None:
        self.rows: list[Tensor] = []
        self._keys = np.empty(0, np.uint64)

    def add(self, block: Block, targets: Tensor, folds: Tensor) -> None:
        most = max(10, min(_MOST_ROWS, _MOST_VALUES // math.prod(block.images.shape[1:])))
        keys = np.concatenate([self._keys, hashes(block.start, block.start + len(folds))])
        order = np.sort(keys.argsort()[:most])
        old, new = order[order < len(self._keys)], order[order >= len(self._keys)] - len(self._keys)
        weights = targets.new_ones(len(folds)) if block.weights is None else block.weights
        parts = [part[new] for part in (block.images, targets, weights, folds)]
        if self.rows:  # more classes may have come since
            self.rows[1] = pad(self.rows[1], (0, targets.shape[1] - self.rows[1].shape[1]))
            parts = [
                torch.cat([kept[old], part]) for kept, part in zip(self.rows, parts, strict=True)
            ]
        self._keys, self.rows = keys[order], parts
