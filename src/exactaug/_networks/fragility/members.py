"""A pipeline as its members, each of which can be switched off or drawn again by itself."""

from typing import Any, NamedTuple

from torch import Tensor

from ..._core.labels import map_tensors
from ..._core.tensors import CPU
from ..._moments.views.cube import Cube
from ..._moments.views.randomness import randomness
from ..._ops import steps
from ..._ops.flattening import flat
from ..._ops.randomness import Source, digital_shifts, private_generator, sobol_points, to_unit
from ..._ops.steps import Tree
from ..._stages.base import Stage
from ..._stages.pipeline import may_vary
from ..._stages.trial import Randomness
from ..viewing import Scene, Viewer


class Drawing(NamedTuple):
    """Some views: the image that each is of, the members that are on, and each member's draw."""

    numbers: Tensor
    switched_on: tuple[int, ...]
    draws: list[Any]

    def only(self, rows: Any) -> "Drawing":
        draws = map_tensors(lambda table: table[rows], self.draws)
        return Drawing(self.numbers[rows], self.switched_on, draws)


class SwitchedStages:
    """The stages of a viewer's pipeline that run one after another.

    Attributes:
        random: The numbers of those that are random.
        draw_by_themselves: Whether some hold code that takes its own random numbers from one seed
            for a whole call.
    """

    def __init__(self, viewer: Viewer) -> None:
        self._viewer = viewer
        self._turns = viewer.stage._turns(viewer.spec.scale)
        self._trees: dict[tuple[tuple[int, ...], int], list[Tree]] = {}
        self.stages: list[Stage] = [stage for stage, _ in self._turns]
        kinds = [
            {randomness(step) for step in steps.walk(flat(tree, for_networks=True))}
            for tree in self.trees(tuple(range(len(self.stages))), 1)
        ]
        draw = [bool(own & {Randomness.EACH, Randomness.SHARED}) for own in kinds]
        self.random = tuple(at for at, it in enumerate(self.stages) if may_vary(it) or draw[at])
        self.draw_by_themselves = any(draw)

    def trees(self, switched_on: tuple[int, ...], samples: int) -> list[Tree]:
        """One for each member. The others are as in a prediction: a crop takes the middle."""
        if (switched_on, samples) not in self._trees:
            spec = self._viewer.spec._replace(samples=samples)
            trees: list[Tree] = []
            for number, (stage, scale) in enumerate(self._turns):
                spec = spec.scaled(scale)._replace(
                    training=None if number in switched_on else False
                )
                trees.append(stage._step(spec))
                spec = steps.output(trees[-1], spec)
            self._trees[switched_on, samples] = trees
        return self._trees[switched_on, samples]

    def scene(self, drawing: Drawing) -> Scene:
        trees = self.trees(drawing.switched_on, len(drawing.numbers))
        return Scene(self._viewer, drawing.numbers, (trees, drawing.draws))

    def drawn(
        self, numbers: Tensor, switched_on: tuple[int, ...], count: int, *keys: int
    ) -> Drawing:
        """`count` views for each of the `numbers`, at Sobol points that are shifted for each."""
        draws = self._draw(self.trees(switched_on, 1), len(numbers), count, keys)
        return Drawing(numbers.repeat_interleave(count), switched_on, list(draws))

    def redrawn(self, drawing: Drawing, member: int, *keys: int) -> Drawing:
        """With a fresh draw for one member. Neighbouring views get points that lie far apart."""
        draws = list(drawing.draws)
        tree = self.trees(drawing.switched_on, 1)[member]
        (draws[member],) = self._draw([tree], 1, len(drawing.numbers), keys)
        return drawing._replace(draws=draws)

    def _draw(self, trees: list[Any], sets: int, count: int, keys: tuple[int, ...]) -> Any:
        spec = self._viewer.spec
        columns = Cube.of(trees, spec.device).columns
        shifts = digital_shifts(Source(sets, CPU, private_generator(*keys)), columns)
        points = sobol_points(count, columns, seed=count) ^ shifts[:, None]
        source = Source(
            sets * count,
            spec.device,
            private_generator(*keys, 1, device=spec.device),
            noise_dtype=spec.dtype,
            points=to_unit(points).flatten(0, 1),
            one_batch=False,
        )
        return steps.draw(trees, source)
