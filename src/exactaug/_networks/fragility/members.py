"""A pipeline as its members, each of which can be switched off or drawn again by itself."""

from collections.abc import Container
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..._moments.views.cube import Cube
from ..._moments.views.randomness import randomness
from ..._ops import steps
from ..._ops.flattening import flat
from ..._ops.randomness import Source, digital_shifts, private_generator, sobol_points, to_unit
from ..._ops.steps import Tree
from ..._stages.base import Stage
from ..._stages.pipeline import may_vary
from ..._stages.trial import Randomness
from ..viewing import Viewer


class Members(NamedTuple):
    """The stages that run one after another, and the numbers of the `random` ones."""

    viewer: Viewer
    stages: list[Stage]
    random: list[int]
    draw_by_themselves: bool
    """Whether some hold code that takes its own random numbers from one seed for a whole call."""

    @staticmethod
    def of(viewer: Viewer) -> "Members":
        stages = [stage for stage, _ in viewer.stage._turns(viewer.spec.scale)]
        members = Members(viewer, stages, [], False)
        kinds = [
            {randomness(step) for step in steps.walk(flat(tree, for_networks=True))}
            for tree in members.trees(range(len(stages)))
        ]
        draw = [bool(own & {Randomness.EACH, Randomness.SHARED}) for own in kinds]
        random = [at for at, stage in enumerate(stages) if may_vary(stage) or draw[at]]
        return Members(viewer, stages, random, any(draw))

    def trees(self, switched_on: Container[int]) -> list[Tree]:
        """One for each member. The others are as in a prediction: a random crop takes the
        middle."""
        spec = self.viewer.spec
        trees: list[Tree] = []
        for number, (stage, scale) in enumerate(self.viewer.stage._turns(spec.scale)):
            spec = spec.scaled(scale)._replace(training=None if number in switched_on else False)
            trees.append(stage._step(spec))
            spec = steps.output(trees[-1], spec)
        return trees

    def drawn(self, trees: list[Tree], sets: int, count: int, *keys: int) -> list[Any]:
        """The trees' draws for `sets` independent sets of `count` Sobol points, set after set."""
        spec = self.viewer.spec
        columns = Cube.of(trees, spec.device).columns  # type: ignore[arg-type]
        shifts = digital_shifts(
            Source(sets, torch.device("cpu"), private_generator(*keys)), columns
        )
        points: Tensor = sobol_points(count, columns, seed=count) ^ shifts[:, None]
        source = Source(
            sets * count,
            spec.device,
            private_generator(*keys, 1, device=spec.device),
            noise_dtype=spec.dtype,
            points=to_unit(points).flatten(0, 1),
            one_batch=False,
        )
        return list(steps.draw(trees, source))
