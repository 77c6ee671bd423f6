"""Labels and targets through an operation, and the refusal of those that cannot follow it."""

import itertools
from collections.abc import Sequence
from functools import partial
from typing import Any

from ..._core.errors import InvalidArgumentError
from ..._core.labels import map_tensors
from ..._core.tensors import choose
from ..control import Branch, CallFunction, Deferred, VaryingBranch, mixers_of
from ..mixing import Mix
from ..operation import Operation
from ..planning.fusion import mixes_of
from ..resampling import Tiling
from ..targets.base import Target
from ..targets.instances import Instances, instances_among, refuse_copies
from ..whole import Average
from .batch import Batch


def followed(operation: Operation, batch: Batch) -> Batch:
    """The batch with its labels and targets, but not its images, through what a plan can hold."""
    labels, targets = batch.labels, batch.targets
    if isinstance(operation, Mix):
        labels = operation.labels(labels)
        targets = tuple([target.mixed(operation) for target in targets])
    elif isinstance(operation, Branch):
        labels = unmixed_labels(operation, batch)
        for chosen, mix in mixes_of(operation):
            mixed = followed(mix, batch)
            labels = map_tensors(partial(choose, chosen), mixed.labels, labels)
            pairs = zip(mixed.targets, targets, strict=True)
            targets = tuple([new.merged(old, chosen, None) for new, old in pairs])
    elif isinstance(operation, Tiling):
        labels = operation.labels(labels)
        targets = tuple([target.moved(operation) for target in targets])
    elif targets:
        movements: Any = operation.movements()
        for movement in movements:
            targets = tuple([target.moved(movement) for target in targets])
    else:
        return batch
    return batch._replace(labels=labels, targets=targets)


def unmixed_labels(operation: Operation, batch: Batch) -> Any:
    """The labels of a sample that is not mixed: dense if any could be."""
    mixers = mixers_of([operation])
    return mixers[0].labels(batch.labels, batch.images.shape[0]) if mixers else batch.labels


def admit(targets: Sequence[Target], operation: Operation) -> None:
    """Refuse targets that cannot follow the operation. That includes the branches that no sample
    takes this time, so that no draw decides."""
    if isinstance(operation, (Branch, VaryingBranch)):
        for each in itertools.chain(*operation.programs):
            admit(targets, each)
    elif isinstance(operation, Deferred):
        if operation.needs_instances:
            instances_among(targets, operation.name)
        for each in operation.example() if targets else ():
            admit(targets, each)
    elif not targets:
        return
    elif isinstance(operation, CallFunction) and operation.may_move:
        targets[0].left_behind(operation.name, operation.advice)
    elif isinstance(operation, Average):
        raise InvalidArgumentError(
            f"AugMix averages copies that are moved differently, so {targets[0].name} cannot "
            "follow it. Use AutoAugment, RandAugment or TrivialAugment."
        )
    elif any(isinstance(target, Instances) for target in targets):
        refuse_copies(operation)
