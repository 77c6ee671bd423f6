"""What every stage shares: its hooks, the step that they make, and the call that runs it."""

import inspect
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor

from .._core.distributions import Distribution
from .._core.errors import DimensionMismatchError, InvalidArgumentError, InvalidImageSizeError
from .._core.pictures.cache import PixelCache
from .._core.tensors import Shape, check_images, is_recording
from .._ops import steps
from .._ops.control import CallModule
from .._ops.mixing import Mixer
from .._ops.operation import Operation, Program, Spec, channels_last_error, is_channels_last
from .._ops.randomness import Source, draw_seed, private_generator
from .._ops.running.batch import Batch
from .._ops.running.run import run
from .._ops.running.sketches import Sides, Sketch
from .._ops.samples import read_input
from .._ops.samples.calls import Beside
from .._ops.samples.inputs import Input
from .._ops.steps import AnyStep, Step, Tree
from .._ops.streams import Generator
from .._ops.targets.options import XYXY, Options
from .._ops.workers import is_worker, keep_in_step
from .arguments import Configurable
from .params import Params, check_fit, unpack
from .ranges import UNIT, UNKNOWN, Note, Scaling, checked
from .runs import by_its_step, in_runs
from .sizes import Framing, bring_to_one_size

_MOST_KEPT_STEPS = 64


class Stage(Configurable):
    """A random augmentation.

    A subclass declares its arguments, checks them in `_configure`, and gives `_operations`, which
    says what a draw means. The draw is a value from each of its `_distributions`, unless it has a
    `_draw` of its own, whose tensors have the batch as their first axis.
    """

    _is_random = True
    _keeps_range = False
    _needs_unit = False  # whether it takes the values to lie in 0…1
    _takes_any_rank = False
    _is_pointwise = False  # whether it treats all axes alike
    _drawn_from: tuple[Distribution, ...] = ()
    _begins_run = False  # whether it begins a run, in which each sample has its own size
    _pads_to_fit = False  # whether a list is best brought to it in a run
    _in_a_run: str | None = None  # "flip", "crop" or "warp", if a run can take it in at its end

    def forward(
        self,
        images: Any,
        labels: Any = None,
        generator: Generator = None,
        *,
        params: Params | None = None,
        aligned: Any = None,
        masks: Any = None,
        mask_fill: float = 0,
        instances: Any = None,
        min_visibility: float = 0.0,
        flip_pairs: Sequence[Sequence[int]] = (),
        box_format: str = XYXY,
        min_size: float = 1,
        orientation: str | None = None,
        reduced_decoding: bool = False,
        cache: PixelCache | None = None,
    ) -> Any:
        """Augment a batch. Returns the images, or a tuple of those of `images`, `labels`,
        `aligned`, `masks` and `instances` that were given, in that order.

        `images` is a tensor, or a list of (C, H, W) tensors, Pillow images, files' bytes or paths,
        which the pipeline must bring to one size. With `reduced_decoding`, a JPEG that is to shrink
        twofold or more is decoded smaller, which is quicker and changes the pixels a little. With
        a `cache`, a path is decoded only the first time.

        `aligned` and `masks` follow the geometry and the mixing of their image. Beside a tensor
        they are tensors, or dicts or lists of them; beside a list they have an item for each image.
        Masks are read by nearest neighbour, with `mask_fill` outside.

        `instances` has a dict for each image, with any of "boxes", "labels", "masks" and
        "keypoints". An instance goes when nothing of its box is left, or less than
        `min_visibility`. A mirror image swaps the keypoints in `flip_pairs`.
        """
        if is_worker():
            keep_in_step()
        of_instances = min_visibility, flip_pairs, box_format, min_size
        options = Options(mask_fill, *of_instances, orientation, reduced_decoding, cache)
        beside = Beside(labels, aligned, masks, instances, options)
        return self._augmented(read_input(images, self, beside), generator, params)

    def _augmented(self, given: Input, generator: Generator, params: Params | None) -> Any:
        start = begun(self, given, generator, params)
        return start.finished(given, given.run(start.program, start.written, start.is_replay))

    def draw(self, images: Any, generator: Generator = None) -> Params:
        """Draw for this batch without applying. `self(images, params=...)` replays the draw."""
        given = read_input(images, self)
        spec, sides = Spec.of(given.like), given.sides
        if sides:
            return Params(draw_seed(generator), outline(self), spec.samples, spec.shape, sides)
        tree = self._own_step(spec)
        drawn = steps.draw(tree, Source.like(given.like, generator, given.frames))
        made_for = spec.samples, spec.shape, steps.sides_drawn_for(tree)
        return Params(drawn, outline(self), *made_for, self._by_stage(drawn))

    # The hooks.

    def _shape(self, shape: Shape) -> Shape:
        """The output's shape. Raises if the stage cannot take this input."""
        if len(shape) != 3:
            raise InvalidImageSizeError(
                f"{type(self).__name__} got a batch of samples of shape {shape}. Pass images "
                "(B, C, H, W) or signals (B, C, 1, L). A pipeline that mixes takes no single "
                "(C, H, W) image: mix the batch afterwards, or pass image[None]."
            )
        return shape

    def _dtype(self, dtype: torch.dtype) -> torch.dtype:
        """The output's dtype."""
        return dtype

    def _is_misread(self, spec: Spec) -> bool:
        """Whether it would take a channels-last image's axes for others."""
        return not self._is_pointwise and is_channels_last(spec.shape)

    def _scales(self, scale: Scaling, notes: list[Note], spec: Spec) -> list[Scaling]:
        """What its output's scale may be. It adds to `notes` what it needs of its input's."""
        if self._needs_unit and (scale.maps or scale.origin != UNIT) and self._is_training(spec):
            notes.append(Note(type(self).__name__, scale))
        if self._is_intercepted():
            return [scale.begun(UNKNOWN)]
        is_noisy = self._is_random and not self._keeps_range
        return [Scaling(*scale[:2], True, scale.maps) if is_noisy else scale]

    def _by_stage(self, drawn: Any) -> list[tuple[str, Any]]:
        return [(type(self).__name__, drawn)]

    def _distributions(self, shape: Shape) -> tuple[Distribution, ...]:
        return self._drawn_from

    def _draw(self, source: Source, spec: Spec) -> Any:
        return source.values(self._distributions(spec.shape))

    def _operations(self, drawn: Any, spec: Spec) -> Program:
        raise NotImplementedError

    def _eval_operations(self, spec: Spec) -> Program:
        return []

    def _framing(self, source: Source, sides: Tensor, spec: Spec) -> Framing | None:
        """Its draw for images of differing `sides` (B, 2), if that is a box in each."""
        return None

    def _sides_after(self, sides: Sides | None) -> Sides | None:
        """Those of every output. None, here and for the input's, says that they are not known."""
        return sides

    def _units(self, source: Source, spec: Spec) -> Any:
        """Its draw inside a run, which must not depend on the size."""
        return source.cube(1) if self._is_random and self._is_training(spec) else None

    def _frame(self, sketch: Sketch, drawn: Any) -> None:
        """Do it to one sample of a run, whose row of `_units` is `drawn`."""
        spec = sketch.spec
        if self._is_random and self._is_training(spec) == (drawn is None):  # the other mode's draw
            spec = spec._replace(training=drawn is not None)
        by_its_step(self, sketch, drawn, spec)

    def _plan(self, spec: Spec) -> Step:
        """Its step in training mode. A subclass may add what integration can use, or work out
        beforehand what depends on the spec alone."""
        # `predict` is spared, since a stored model may have been fitted on such images.
        if spec.training is not False and self._is_misread(spec):
            raise channels_last_error(type(self).__name__, spec.shape)
        result = spec.shaped(self._shape(spec.shape))
        operations = partial(self._operations, spec=spec)
        if type(self)._draw is not Stage._draw:
            return Step(spec, partial(self._draw, spec=spec), operations, None, lambda: result)
        each = self._distributions(spec.shape)
        return Step(spec, lambda source: source.values(each), operations, each, lambda: result)

    # What containers and engines call.

    def _own_step(self, spec: Spec) -> Tree:
        if is_recording():
            return self._in_mode(self._plan(spec))
        if (step := (kept := self._kept_steps).get(spec)) is None:
            if len(kept) >= _MOST_KEPT_STEPS:
                kept.clear()
            step = kept[spec] = self._in_mode(self._plan(spec))
        return step

    def _in_mode(self, step: Step) -> Step:
        """A draw of either mode can be replayed in the other."""
        spec, of_draw = step.spec, step.operations
        step.operations = lambda it: self._eval_operations(spec) if it is None else of_draw(it)
        if self._is_random and not self._is_training(spec):
            step.draw, step.distributions, step.mixer = lambda source: None, None, None
        return step

    def _step(self, spec: Spec, caller: Any = None) -> Tree:
        """With hooks or a `forward` of its own that is a call of it, unless it is the `caller`."""
        own = self._own_step(spec)
        return own if caller is self or not self._is_intercepted() else _as_call(self, own, spec)

    def _steps(self, spec: Spec) -> list[AnyStep]:
        return steps.flat(self._step(spec))

    def _steps_for(self, images: Tensor) -> list[AnyStep]:
        """Its steps, once it is known that they suit these values."""
        return self._steps(checked(self, Spec.of(images), lambda: images))

    def _output(self, spec: Spec) -> Spec:
        return steps.output(self._own_step(spec), spec)

    def _in_turn(self) -> list["Stage"]:
        """The stages that it runs one after another: for all but a `Compose`, itself."""
        return [self]

    def _members(self) -> list["Stage"]:
        return []

    def _mixers(self) -> list[Mixer]:
        return [mixer for member in self._members() for mixer in member._mixers()]

    def _needs_colour(self) -> bool:
        """Whether it has values for three channels, so that a grey picture must become RGB."""
        return any(member._needs_colour() for member in self._members())

    def _is_training(self, spec: Spec) -> bool:
        return self.training if spec.training is None else spec.training

    def _is_intercepted(self) -> bool:
        has_forward = type(self).forward is not Stage.forward or "forward" in self.__dict__
        hooks = self._forward_hooks or self._forward_pre_hooks
        return has_forward or bool(hooks or self._backward_hooks or self._backward_pre_hooks)


def parts(stage: Stage) -> list[Stage]:
    """The stage, and every stage inside it."""
    return [stage, *[part for member in stage._members() for part in parts(member)]]


def outline(stage: Stage) -> str:
    return " ".join([type(part).__name__ for part in parts(stage)])


class Start(NamedTuple):
    """A `program` that runs up to the first function of the user's. The `stages` after that are
    planned on what it gives, which spares a trial call. A replay has no `source`."""

    program: Program
    stages: list[Stage]
    spec: Spec
    source: Source | None
    dtype: torch.dtype | None

    @staticmethod
    def drawn(
        stages: list[Stage], spec: Spec, source: Source, dtype: Any, caller: Any = None
    ) -> "Start":
        pending: list[Operation] = []
        for taken, stage in enumerate(stages := in_runs(stages), 1):
            pending += (program := steps.sample(stage._step(spec, caller), source))
            if program and program[-1].is_opaque:
                return Start(pending, stages[taken:], spec, source, dtype)
            spec = spec.shaped(program[-1].result_shape) if program else spec
        return Start(pending, [], spec, source, dtype)

    @property
    def is_replay(self) -> bool:
        return self.source is None

    @property
    def written(self) -> torch.dtype | None:
        return None if self.stages else self.dtype

    def resumed(self, batch: Batch) -> Batch:
        """The rest, on what the program gave."""
        start = self
        while start.stages and self.source:
            spec = start.spec.shaped(tuple(batch.images.shape[1:]))
            start = Start.drawn(start.stages, spec, self.source, self.dtype)
            batch = run(start.program, batch, start.written)
        return batch

    def finished(self, given: Input, batch: Batch) -> Any:
        return given.outputs(self.resumed(batch), cast(torch.dtype, self.dtype))


def begun(stage: Stage, given: Input, generator: Generator, params: Params | None) -> Start:
    dtype = stage._dtype(given.like.dtype)
    spec = checked(stage, given.spec(dtype), given.some, dtype)
    if given.sides is not None:
        if params is not None:
            check_fit(params, outline(stage), spec, is_for_list=True)
        seed = draw_seed(generator) if params is None else unpack(params, spec, given.sides)
        source = Source.like(given.like, private_generator(seed, device=spec.device))
        source.balances = params is None or params._format > 2
        stages, spec = bring_to_one_size(stage, given, source, spec)
    elif params is None:
        stages, source = stage._in_turn(), Source.like(given.like, generator, given.frames)
    else:
        return Start(replayed(stage, params, spec, stage), [], spec, None, dtype)
    return Start.drawn(stages, spec, source, dtype, stage)


def sampled(stages: list[Stage], spec: Spec, source: Source, batch: Batch, dtype: Any) -> Batch:
    start = Start.drawn(stages, spec, source, dtype)
    return start.resumed(run(start.program, batch, start.written))


def replayed(stage: Stage, params: Params, spec: Spec, caller: Any = None) -> Program:
    check_fit(params, outline(stage), spec, is_for_list=False)
    tree = stage._step(spec, caller)
    return steps.operations(tree, unpack(params, spec, steps.sides_drawn_for(tree)))


def _as_call(stage: Stage, own: Tree, spec: Spec) -> Step:
    def output() -> Spec:
        return steps.output(own, spec)

    def operations(drawn: Any) -> Program:
        call = partial(_call, stage)
        return [CallModule(spec.shape, call, drawn, lambda: output().shape, stage._mixers())]

    distributions = own.distributions if isinstance(own, Step) else None
    draw, sides = partial(steps.draw, own), steps.sides_drawn_for(own)
    return Step(spec, draw, operations, distributions, output, sides=sides, called=own)


def _call(stage: Stage, images: Tensor, drawn: Any, labels: Any, **targets: Any) -> tuple[Any, ...]:
    arguments = (images,) if labels is None else (images, labels)
    params = Params(drawn, outline(stage), images.shape[0], tuple(images.shape[1:]))
    try:
        inspect.signature(stage.forward).bind(*arguments, params=params, **targets)
    except TypeError as error:
        raise InvalidArgumentError(
            f"{type(stage).__name__} has a forward of its own, which cannot be called here "
            f"({error}). Give it (self, images, *args, **kwargs), and pass them all on."
        ) from None
    result = stage(*arguments, params=params, **targets)
    outputs = result if isinstance(result, tuple) else (result,)
    check_result(type(stage).__name__, outputs[0], images)
    return outputs


def check_result(owner: str, result: Any, images: Tensor) -> None:
    check_images(result, f"The result of {owner}")
    if result.shape[0] != images.shape[0]:
        raise DimensionMismatchError(
            f"The result of {owner} has {result.shape[0]} rows for {images.shape[0]} images. "
            "Return one each."
        )
