"""Pasting a partner's instances through their masks."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ..._core.tensors import Shape
from ..bounds import Bounds
from ..control import Composite
from ..targets.base import Patch, patched
from ..targets.instances import instances_among
from .batch import Batch


@dataclass(eq=False)
class PasteInstances(Composite):
    """Each sample that `pastes` takes those of its partner's instances that its seed chooses."""

    partners: Tensor
    pastes: Tensor
    seeds: Tensor

    def rows(self) -> list[tuple[Tensor | None, Shape]]:
        return [(self.partners, ()), (self.pastes, ()), (self.seeds, ())]

    def bounds(self, given: Bounds) -> Bounds:
        return given

    def applied(self, batch: Batch) -> Batch:
        instances, count = instances_among(batch.targets, "CopyPaste"), len(batch.images)
        samples, masks = instances.masks_in_view("CopyPaste")
        patches, kept = [], [1.0] * count
        draws = zip(self.partners.tolist(), self.pastes.tolist(), self.seeds.tolist(), strict=True)
        for sample, (partner, pastes, seed) in enumerate(draws):
            if pastes and partner != sample and len(rows := np.flatnonzero(samples == partner)):
                chance = np.random.default_rng(seed)
                rows = np.sort(chance.permutation(rows)[: 1 + chance.integers(len(rows))])
                patches.append(patch := Patch.of(sample, partner, rows, [masks[r] for r in rows]))
                kept[sample] -= np.count_nonzero(patch.region) / patch.region.size
        mix = self.partners, torch.tensor(kept, device=self.partners.device)
        labels = self.mixers[0].labels(batch.labels, count, mix)
        targets = tuple([target.patched(patches, self.shape) for target in batch.targets])
        images = patched(batch.images, patches, bool(batch.overwrite))
        return batch.holding(images)._replace(labels=labels, targets=targets)
