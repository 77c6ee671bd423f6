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
        instances = instances_among(batch.targets, "CopyPaste")
        count = len(batch.images)
        samples, masks = instances.masks_in_view("CopyPaste")
        patches = []
        kept = [1.0] * count  # the share of each sample's own pixels that stays
        draws = zip(self.partners.tolist(), self.pastes.tolist(), self.seeds.tolist(), strict=True)
        for sample, (partner, pastes, seed) in enumerate(draws):
            offered = np.flatnonzero(samples == partner)
            if not pastes or partner == sample or not len(offered):
                continue
            generator = np.random.default_rng(seed)
            shuffled = generator.permutation(offered)
            rows = np.sort(shuffled[: 1 + generator.integers(len(offered))])
            patch = Patch.of(sample, partner, rows, [masks[row] for row in rows])
            patches.append(patch)
            kept[sample] -= np.count_nonzero(patch.region) / patch.region.size
        mix = self.partners, torch.tensor(kept, device=self.partners.device)
        labels = self.mixers[0].labels(batch.labels, count, mix)
        targets = tuple([target.patched(patches, self.shape) for target in batch.targets])
        images = patched(batch.images, patches, bool(batch.overwrite))
        return batch.holding(images)._replace(labels=labels, targets=targets)
