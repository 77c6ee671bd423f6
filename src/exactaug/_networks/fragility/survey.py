"""Running a model on the views that `fragility` needs, for one batch of images."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..._core.labels import IGNORE_INDEX, as_labels
from ..._ops.drawn_values import described, stage_values
from ..._ops.steps import Drawn
from ..._ops.streams import hashed_seed
from ..averaging import Averaging
from ..dense_targets import as_planes, mean_over, with_sides
from ..loss_tables import in_order, losses_in
from ..losses import Loss, LossLike
from ..outputs import is_dense, main_output
from ..viewing import Carried, Part, Scene, ViewGroup
from .members import Drawing, SwitchedStages
from .shares import Picks, excesses

_CLASSES = "plain classes"
_MOST_IMAGES_AT_ONCE, _MOST_VALUES_AT_ONCE = 256, 2**27
# The keys that keep the kinds of draws apart.
_PLAIN, _ALONE, _WHOLE, _PARTNERS, _PICKS = range(5)


class Alone(NamedTuple):
    """One stage's views of B images, with every other random stage switched off. Each is (B, V)."""

    gains: Tensor
    flips: Tensor
    changes: Tensor
    """The root mean square of each view's difference from the plain one."""
    values: Tensor | None
    """The drawn value, if there is just one. It is NaN where the stage was passed over."""


class StageSurvey(NamedTuple):
    """For some consecutive images, from the number `first` on."""

    first: int
    plain_losses: Tensor
    alone: list[Alone]
    variance: float
    """The sum of the images' variances under the whole pipeline."""
    effects: list[float]
    """For each random stage, the part of that sum which would go if the stage were fixed."""
    pictures: Callable[[int, int], tuple[Tensor, Tensor, str]]
    """From an image's row and a stage's place: the plain image, the worst view and its draw."""


class Surveyor:
    """For the images of an `averaging`. The other arguments are those of `fragility`."""

    def __init__(
        self, averaging: Averaging, labels: Any, loss: LossLike | None, dense: bool | None
    ) -> None:
        self.members = SwitchedStages(averaging.viewer)
        self.evaluations = 0
        self._averaging = averaging
        self._viewer = averaging.viewer
        self._count = averaging.count
        self._dense = dense
        size = 2 * self._count * averaging.design.size
        self._at_once = max(1, min(_MOST_VALUES_AT_ONCE // size, _MOST_IMAGES_AT_ONCE))
        # A function's own random numbers can only be had again for a view that is alone in its
        # call.
        self._rows = 1 if self.members.draw_by_themselves else averaging.rows
        self._read_plain_predictions(labels, loss)

    @property
    def views_of_an_image(self) -> int:
        stages = len(self.members.random)
        return 2 + self._count * (2 * stages + 2 if stages > 1 else 1)

    def surveys(self) -> Iterator[StageSurvey]:
        for part in self._averaging.parts(self._carried, self._at_once):
            yield self._survey(part)

    # The plain predictions, which the views are compared with.

    def _read_plain_predictions(self, labels: Any, loss: LossLike | None) -> None:
        viewer = self._viewer
        predictions: list[Any] = [None] * len(viewer)
        for part in self._averaging.parts(Carried(), self._averaging.rows):
            for scene, _, groups in self._seen(part, self._plain_views(part)):
                for group in groups:
                    own = self._predictions(scene, group, labels, loss)
                    for place, each in zip(group.places.tolist(), own, strict=True):
                        predictions[int(scene.numbers[place])] = each
        is_listed = self._is_dense and viewer.is_list
        plain: Any = predictions if is_listed else torch.stack(predictions)
        kind = loss or ("cross_entropy" if self._has_classes else "mse")
        targets = plain if labels is None else labels
        self._loss = Loss(kind, targets, viewer, self._is_dense if labels is None else self._dense)
        self._carried = self._loss.carried
        self._classes = plain
        if self._is_dense and self._has_classes:
            self._carried = self._carried._replace(
                masks={**self._carried.masks, _CLASSES: plain},
                mask_fills={**self._carried.mask_fills, _CLASSES: IGNORE_INDEX},
            )

    def _predictions(self, scene: Scene, group: ViewGroup, labels: Any, loss: Any) -> Any:
        """Each view's class, or its amounts. Dense ones are carried back to the image."""
        outputs = main_output(group.values)
        viewer = self._viewer
        self._is_dense = is_dense(
            "The output", outputs.shape[1:], group.sides, self._dense, viewer.may_move
        )
        has_scores = outputs.ndim == (4 if self._is_dense else 2) and outputs.shape[1] > 1
        self._has_classes = has_scores and not _are_amounts(labels, loss)
        if not self._is_dense:
            return (outputs.argmax(1) if self._has_classes else outputs).to(viewer.like.device)
        found: dict[int, Tensor] = {}
        for way in [way for way in scene.ways_back() if way.output_sides == group.sides]:
            rows = torch.searchsorted(group.places, torch.from_numpy(way.rows))
            planes = way.planes(as_planes(outputs[rows]), are_masks=False)
            if self._has_classes:
                planes = planes.argmax(1)
                if way.shows is not None:
                    planes = planes.masked_fill(~way.shows.to(planes.device), IGNORE_INDEX)
            else:
                planes = planes.reshape(len(rows), *outputs.shape[1:-2], *way.sides)
            found.update(zip(rows.tolist(), planes.to(viewer.like.device), strict=True))
        return [found[row] for row in range(len(outputs))]

    def _plain_views(self, part: Part) -> Drawing:
        return self.members.drawn(torch.tensor(part.numbers, device="cpu"), (), 1, _PLAIN)

    # The views.

    def _seen(
        self, part: Part, drawing: Drawing
    ) -> Iterator[tuple[Scene, list[ViewGroup], list[ViewGroup]]]:
        """A few at a time: their scene, the views, and the model's outputs for them."""
        averaging = self._averaging
        for start in range(0, len(drawing.numbers), self._rows):
            scene = self.members.scene(drawing.only(slice(start, start + self._rows)))
            views = part.rendered(scene, hashed_seed(self._viewer.first, self.evaluations))
            outputs = averaging.outputs(averaging.passes.model, scene, views)
            self.evaluations += len(scene.numbers)
            averaging.meter.advance(len(scene.numbers))
            yield scene, views, outputs

    def _losses(self, part: Part, drawing: Drawing) -> Tensor:
        seen = self._seen(part, drawing)
        return _joined([losses_in(scene, outputs, self._loss) for scene, _, outputs in seen])

    def _survey(self, part: Part) -> StageSurvey:
        members = self.members
        plain_views = self._plain_views(part)
        plain_losses, pictures = [], []
        for scene, views, outputs in self._seen(part, plain_views):
            plain_losses.append(losses_in(scene, outputs, self._loss))
            by_place = {at: it for group in views for at, it in _by_place(group)}
            pictures += [by_place[place] for place in range(len(by_place))]
        plain = _joined(plain_losses)
        first = self._viewer.first + part.numbers.start
        drawings, alone = [], []
        for member in members.random:
            drawing = members.drawn(
                plain_views.numbers, (member,), self._count, _ALONE, first, member
            )
            losses, flips, changes = self._measured(part, drawing, pictures)
            values = _only_value(members.scene(drawing), member)
            values = None if values is None else values.view_as(losses)
            drawings.append(drawing)
            alone.append(Alone(losses - plain[:, None], flips, changes, values))

        def worst_view(row: int, place: int) -> tuple[Tensor, Tensor, str]:
            at = row * self._count + int(alone[place].gains[row].argmax())
            scene = members.scene(drawings[place].only(slice(at, at + 1)))
            words = described(*_of_member(scene, members.random[place]), row=0, count=1)
            return pictures[row].cpu().clone(), part.rendered(scene, 0)[0].values[0].cpu(), words

        effects = self._effects(part, plain_views.numbers, first)
        return StageSurvey(first, plain, alone, *effects, worst_view)

    def _measured(self, part: Part, drawing: Drawing, plain: list[Tensor]) -> list[Tensor]:
        """The losses, flips and changes (B, V) of some views, beside the `plain` pictures."""
        rows = []
        for scene, views, outputs in self._seen(part, drawing):
            own = scene.numbers - part.numbers.start
            flips = [self._flips(group, scene.numbers[group.places]) for group in outputs]
            changes = [
                _changes(group.values, [plain[at] for at in own[group.places].tolist()])
                for group in views
            ]
            losses = losses_in(scene, outputs, self._loss)
            rows.append((losses, in_order(outputs, flips), in_order(views, changes)))
        return [_joined(column).view(-1, self._count) for column in zip(*rows, strict=True)]

    def _flips(self, group: ViewGroup, numbers: Tensor) -> Tensor:
        outputs = main_output(group.values)
        if not self._has_classes:
            return outputs.new_full((len(outputs),), torch.nan)
        if not self._is_dense:
            return (outputs.argmax(1) != self._classes[numbers].to(outputs.device)).float()
        plain = group.planes[_CLASSES].to(outputs.device)
        differ = with_sides(outputs, group.sides).argmax(1) != plain
        return mean_over(differ.float(), plain != IGNORE_INDEX)

    def _effects(self, part: Part, numbers: Tensor, first: int) -> tuple[float, list[float]]:
        members, count = self.members, self._count
        if len(members.random) == 1:  # which then causes all the variance
            return 0, [0]
        whole = members.drawn(numbers.repeat_interleave(2), members.random, count, _WHOLE, first)
        losses = self._losses(part, whole)
        excess = excesses(losses.view(-1, 2, count)).flatten(1)
        if not excess.any():
            return 0, [0] * len(members.random)
        picks = Picks.among(excess, count * len(numbers), _PICKS, first)
        picked = whole.only(picks.views)
        effects = []
        for member in members.random:
            partners = self._losses(part, members.redrawn(picked, member, _PARTNERS, first, member))
            effects.append(picks.total(losses, partners) / (2 * count))
        return float(excess.mean(1).sum()), effects


def _are_amounts(labels: Any, loss: LossLike | None) -> bool:
    """Whether a model's several outputs are amounts, and no scores for classes."""
    if labels is None or loss == "cross_entropy":
        return labels is None and loss == "mse"
    first = labels[0]
    if not hasattr(first, "dtype") and not isinstance(first, (list, tuple, float)):
        return False
    values = as_labels("labels", first)
    if not values.is_floating_point():
        return False
    are_shares = values.ndim > 0 and values.min() >= 0 and (values.sum(0) - 1).abs().max() < 1e-3
    return not are_shares


def _joined(parts: Any) -> Tensor:
    return torch.cat(list(parts)).cpu().double()


def _by_place(group: ViewGroup) -> Iterator[tuple[int, Tensor]]:
    return zip(group.places.tolist(), group.values, strict=True)


def _changes(views: Tensor, plain: list[Tensor]) -> Tensor:
    """A view of another size is compared with the plain picture at that size."""
    if any(each.shape != views.shape[1:] for each in plain):
        plain = [with_sides(each, views.shape[-2:]) for each in plain]
    return (views - torch.stack(plain)).square_().flatten(1).nanmean(1).sqrt()


def _of_member(scene: Scene, member: int) -> Drawn:
    trees: Any = scene.drawn[0]
    return trees[member], scene.drawn[1][member]


def _only_value(scene: Scene, member: int) -> Tensor | None:
    everyone = torch.ones_like(scene.numbers, dtype=torch.bool)
    stages = list(stage_values(*_of_member(scene, member), everyone))
    if len(stages) != 1:
        return None
    ((_, values, applies),) = stages
    varying = [each for each in values if each.min() < each.max()]
    return varying[0].double().where(applies, torch.nan) if len(varying) == 1 else None
