"""What every stage shares: its hooks, the step that they make, and the call that runs it."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import torch
from torch import Tensor

from .._core.distributions import Distribution
from .._core.errors import DimensionMismatchError, InvalidArgumentError, InvalidImageSizeError
from .._core.pictures.cache import PixelCache
from .._core.scale import Scale, ValueRange
from .._core.tensors import Shape, check_images, is_recording
from .._ops import steps
from .._ops.bounds import Bounds
from .._ops.control import CallModule
from .._ops.extremes import bounds_after
from .._ops.flattening import flat, of_one_size
from .._ops.mixing import Mixer
from .._ops.operation import Program, Spec, channels_last_error, is_channels_last
from .._ops.randomness import Source
from .._ops.running.progress import Progress
from .._ops.samples import read_input
from .._ops.samples.calls import CallTargets
from .._ops.samples.inputs import Input
from .._ops.scaling import on_intensities, with_working_fills
from .._ops.sizes import PossibleSizes, drawn_sizes_differ
from .._ops.steps import AnyStep, Step, Tree
from .._ops.streams import Generator
from .._ops.targets.options import COORDINATES, XYXY, Options, Unstated
from .._ops.workers import in_step, keep_in_step
from .arguments import Configurable, is_ours, learnt
from .calling import PlannedCall
from .deferring import TYPICAL_SIZE, SizesAfter, deferred, on_arrival, varying_step
from .inverting import inverted, note_boxes, spec_of
from .params import FORMAT, Params, check_fit, check_outline, misfit, unpack
from .ranges import UNKNOWN, Demand, Values, checked, demands_of_numbers

_Named = TypeVar("_Named", bound=Tree)
_MOST_KEPT_STEPS = 64
# Advice for one image that was taken for a batch, by the number of axes that its samples then have.
_OF_ONE_IMAGE = {
    1: "For one image (H, W), pass image[None].",
    2: "A pipeline that mixes takes no single (C, H, W) image: mix the batch afterwards, or pass "
    "image[None].",
}


class Stage(Configurable):
    """The base of every stage. Call a stage as a function, with the arguments of `forward`.

    To write one, subclass `WarpStage`, `BendStage`, `ColourStage` or `PixelStage`. A direct
    subclass with a `forward` of its own counts as a `Function`.

    Args:
        **arguments: The arguments of your subclass's constructor, handed on by name. Each becomes
            an attribute, shows in the `repr`, and may be assigned later.
    """

    # One of our stages declares its arguments, checks them in `_configure`, and gives
    # `_operations`, which says what a draw means. The draw is a value from each of its
    # `_distributions`, unless it has a `_draw` of its own, whose tensors have the batch first.

    _is_random = True
    _is_noisy = False
    """Whether a draw may well take the values far outside 0…1."""
    _needs_unit = False
    """Whether it takes the intensities to lie in 0…1."""
    _takes_any_scale = False
    """Whether it can work on values that are no intensities, as a stage that only moves or blends
    them can. Within a `value_range`, any other stage has them converted there and back."""
    _is_trusted = False
    """Whether it is known to suit the values that it gets, as a fitted model's pipeline is."""
    _range: ValueRange | None = None
    """The `value_range` that it states itself."""
    _fill: tuple[float, ...] = ()
    """What it puts in the place of pixels, in the units that the user states. Empty for zeros."""
    _takes_any_rank = False
    """Whether a sample may have other axes than (C, H, W)."""
    _is_pointwise = False
    """Whether it treats all axes alike."""
    _is_size_free = False
    """Whether its operations are the same for any size, so that a plan can hold them where the
    samples' sizes differ."""
    _drawn_from: tuple[Distribution, ...] = ()

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        if "image" in options:
            raise InvalidArgumentError(
                "image= is how albumentations is called. Here, call aug(image), or "
                "aug(image, masks=mask, instances={'boxes': boxes}), which returns a tuple."
            )
        return super().__call__(*arguments, **options)

    def forward(
        self,
        images: Any,
        labels: Any = None,
        generator: Generator = None,
        *,
        params: Params | None = None,
        aligned: Any = None,
        masks: Any = None,
        mask_fill: Any = 0,
        instances: Any = None,
        min_visibility: float = 0.0,
        flip_pairs: Sequence[Sequence[int]] = (),
        box_format: str = XYXY,
        keypoint_format: str = COORDINATES,
        min_size: float = 1,
        orientation: str | None = None,
        reduced_decoding: bool = False,
        cache: PixelCache | None = None,
        stack: bool = True,
        train: bool | None = None,
        channels: str | None = None,
        mask_dtype: torch.dtype | None = None,
    ) -> Any:
        """Augment a batch, with a draw for each sample. This is what `stage(images, ...)` runs.

        Returns the images, or a tuple of those of `images`, `labels`, `aligned`, `masks` and
        `instances` that were given, in that order.

        Args:
            images: A batch (B, C, H, W), one image, or a list of images of any sizes. An image is a
                tensor (C, H, W), a NumPy array (H, W, C), a Pillow image, a path or a file's bytes.
                Signals are (B, C, 1, L).
            labels: Class indices (B,), rows (B, K) or floats (B,), or a dict or list of those. A
                mixing stage mixes them as it does the images, and turns class indices into rows.
            generator: The source of the draws: a `torch.Generator` or a `RandomStream`. By default
                it is torch's global generator.
            params: A draw from `draw`, which is replayed in place of a new one.
            aligned: Further pictures, such as depth maps, that are moved and mixed as their image
                is, but not recoloured, blurred or erased. Beside a batch this is a tensor, or a
                dict or list of tensors. Beside a list it has an item for each image.
            masks: Maps of classes, in the same forms as `aligned`. They follow their image too, but
                are read by nearest neighbour and never blended.
            mask_fill: The value that masks get outside the image. Where the masks are a dict or
                list of several kinds, it may be one too.
            instances: The objects in the images: a dict for each image, with any of "boxes" (n, 4),
                "labels" (n,), "masks" (n, H, W), "polygons" and "keypoints" (n, K, 2 or 3). They
                move with the image, and one of which nothing is left is dropped.
            min_visibility: An instance is dropped if less than this share of its area is left.
            flip_pairs: Pairs of keypoint indices that swap places when a sample ends as a mirror
                image, such as those of the left and the right eye.
            box_format: What a box's numbers are, in the input and the output. Upright boxes in
                pixels are "xyxy" (two corners), "xywh" (top left corner and sides) or "cxcywh"
                (centre and sides). Rotated ones are "xywhr" or "cxcywhr", with an angle in degrees
                counter-clockwise, or "xyxyxyxy". "xyxyn", "xywhn", "cxcywhn" and "xyxyxyxyn" are in
                shares of the image's sides.
            keypoint_format: With "coordinates", the first pixel reaches from 0 to 1, as for boxes.
                With "indices" its centre is 0, as in albumentations and OpenCV.
            min_size: An instance is dropped if a side of its box is under this many pixels of the
                output. At the default, one that has only shrunk is widened to a pixel and stays.
            orientation: Which picture the targets mark in a file that has an EXIF orientation:
                "upright" for the one that a viewer shows, or "stored" for the pixels as they lie in
                the file. Without it, such a file is refused if it has masks, aligned pictures or
                instances.
            reduced_decoding: Whether a JPEG that is to shrink twofold or more is decoded at a
                smaller size, which is quicker and changes the pixels a little.
            cache: A `PixelCache`, with which a path is decoded only the first time.
            stack: With True, the pipeline must bring the images to one size, and they come back as
                a batch. With False, images and masks come back as lists, and their sizes may
                differ.
            train: True or False puts every stage in training or eval mode for this call. By default
                each is in its own mode. Eval mode turns the random stages off.
            channels: Where NumPy arrays have their channels: "first" for (C, H, W), or "last" for
                (H, W, C). By default they are last, and an array that plainly has them first is
                refused.
            mask_dtype: The dtype in which masks come back, such as torch.int64 for a loss. By
                default they keep their own.
        """
        if type(stack) is str:
            raise InvalidArgumentError(f"stack is {stack!r}. Pass True or False; collate can pad.")
        if instances is not None:
            box_format = self._format("box_format", box_format)
            keypoint_format = self._format("keypoint_format", keypoint_format)
        of_instances = min_visibility, flip_pairs, box_format, min_size
        of_files = orientation, reduced_decoding, cache
        options = Options(
            mask_fill, *of_instances, *of_files, stack, train, channels, mask_dtype, keypoint_format
        )
        targets = CallTargets(labels, aligned, masks, instances, options)
        with in_step(self):
            return self._augmented(read_input(images, self, targets), generator, params)

    def draw(
        self, images: Any, generator: Generator = None, *, channels: str | None = None
    ) -> Params:
        """Draw for this batch without applying. `self(images, params=...)` replays the draw.

        The arguments are those of `Stage.forward`.
        """
        keep_in_step(self)
        given = read_input(images, self, CallTargets(options=Options(channels=channels)))
        return self._drawn_for(given, generator)

    def invert(
        self,
        params: Params,
        aligned: Any = None,
        masks: Any = None,
        instances: Any = None,
        fill: Any = 0,
        *,
        box_format: str | None = None,
        keypoint_format: str | None = None,
        flip_pairs: Sequence[Sequence[int]] | None = None,
    ) -> Any:
        """Carry predictions from the output of a draw back to each input, in one resampling.

        Returns those of `aligned`, `masks` and `instances` that were given, in that order. If the
        images came as a list, each is a list. A pipeline that mixes has no way back.

        Args:
            params: The draw to undo: from `draw`, or from `collate` with `return_params=True`.
            aligned: Planes such as scores or depths, which are read bilinearly: a batch, a list
                with an item for each image, or a dict of those. Their last two sides are the
                output's, or a whole fraction of them.
            masks: Maps of classes in the same forms, which are read by nearest neighbour.
            instances: A dict of boxes, masks or keypoints for each image. An instance that lies
                wholly outside the input is dropped.
            fill: What a plane gets where no output pixel shows the input.
            box_format: The boxes' format, as in `forward`. By default it is that of the call which
                the draw was used in, or "xyxy".
            keypoint_format: The keypoints' format, as in `forward`. By default it is that call's.
            flip_pairs: The pairs of keypoints that swap in a mirror image. By default they are
                those of that call.

        >>> aug, image = ea.Letterbox(32), torch.rand(3, 32, 64)
        >>> found = {"boxes": torch.tensor([[4.0, 8, 20, 16]])}
        >>> aug.invert(aug.draw(image), instances=found)["boxes"]
        tensor([[ 8.,  0., 40., 16.]])
        """
        predictions = {"aligned": aligned, "masks": masks, "instances": instances}
        formats = {"box_format": box_format, "keypoint_format": keypoint_format}
        return self._inverted(params, predictions, fill, flip_pairs=flip_pairs, **formats)

    def _inverted(self, params: Params, predictions: Any, fill: Any, **stated: Any) -> Any:
        check_outline(params, outline(self))
        spec = spec_of(params)
        program = replayed(self, params, spec, params._sides, caller=self)
        then, now = params._notes.get("output"), steps.output_sides(self._own_step(spec), spec)
        if then and now and then != now:
            raise DimensionMismatchError(
                f"params was drawn for an output of {then}, and this pipeline gives {now}. Invert "
                "with the pipeline that made the draw."
            )
        for name, default in (("box_format", XYXY), ("keypoint_format", COORDINATES)):
            if stated[name] is None and name not in params._notes:
                stated[name] = self._format(name, default)
        return inverted(program, params, predictions, fill, stated, self._uses_instances())

    def _format(self, name: str, given: str) -> str:
        """The format that a call states, or else that of a converted pipeline."""
        if not isinstance(given, Unstated):
            return given
        own = (vars(part).get(f"_{name}") for part in parts(self))
        return next(filter(None, own), given)

    def _uses_instances(self) -> bool:
        """Whether where it moves pixels depends on the instances."""
        return any(getattr(part, "_needs_instances", False) for part in parts(self))

    def _drawn_for(self, given: Input, generator: Generator) -> Params:
        spec = given.spec()
        tree = self._own_step(spec)
        drawn = steps.draw(tree, Source.like(given.like, generator, given.frames))
        modes = {part._is_training(spec) for part in parts(self)}
        return Params(
            drawn,
            outline(self),
            spec.samples,
            spec.shape,
            _drawn_for=(given.sides or []) + steps.sides_drawn_for(tree),
            _by_stage=self._by_stage(drawn),
            _mode=modes.pop() if len(modes) == 1 else None,
            _is_for_list=given.sides is not None,
            _notes=given.notes() | {"output": steps.output_sides(tree, spec)},
        )

    def _augmented(self, given: Input, generator: Generator, params: Params | None) -> Any:
        call = self._plan_call(given, generator, params)
        assert call.dtype is not None
        progress = given.begun(call.dtype, call.is_replay)
        self._prepare_kernels(progress, call.dtype)
        if params is not None:
            self._note_call(params, given, progress)
        return given.outputs(call.through(progress), call.dtype)

    def _note_call(self, params: Params, given: Input, progress: Progress) -> None:
        """A replay may know more than its draw did: the options, and where the objects are."""
        if not is_recording():
            spec = given.spec()
            output = steps.output_sides(self._own_step(spec), spec)
            params._notes.update(given.notes(), output=output)
            if given.targets.instances is not None and self._uses_instances():
                note_boxes(params, progress.batch.targets)

    def _prepare_kernels(self, progress: Progress, dtype: torch.dtype) -> None:
        """Compile what a later call may need and this one does not. A stage with no members needs
        the same in each."""

    def _plan_call(self, given: Input, generator: Generator, params: Params | None) -> PlannedCall:
        dtype = self._scale_after(given.scale).dtype
        spec = given.spec(dtype)
        if isinstance(params, Params):
            if params._mode not in (None, self._is_training(spec)):
                spec = spec._replace(mode=params._mode)
            spec = spec.scaled(params._scale or spec.scale)
        spec = checked(self, spec, given.some, dtype)
        if params is not None:
            return PlannedCall(replayed(self, params, spec, given.sides, caller=self), dtype)
        source = Source.like(given.like, generator, given.frames)
        needs_one_size = given.targets.options.stack
        turns = self._turns(spec.scale)
        return PlannedCall.drawn(turns, spec, source, dtype, needs_one_size, caller=self)

    # The hooks.

    def _shape(self, shape: Shape) -> Shape:
        """The output's shape. Raises if the stage cannot take this input."""
        if len(shape) != 3:
            raise InvalidImageSizeError(
                f"{type(self).__name__} got a batch of samples of shape {shape}. Pass images "
                f"(B, C, H, W) or signals (B, C, 1, L). {_OF_ONE_IMAGE.get(len(shape), '')}".strip()
            )
        return shape

    def _scale_after(self, scale: Scale) -> Scale:
        """The scale of its output, which has the output's dtype."""
        return scale

    def _is_misread(self, spec: Spec) -> bool:
        """Whether it would take a channels-last image's axes for others."""
        return not self._is_pointwise and is_channels_last(spec.shape)

    def _check_axes(self, spec: Spec) -> None:
        # `predict` is spared, since a stored model may have been fitted on such images.
        if spec.training is not False and not spec.was_resized and self._is_misread(spec):
            raise channels_last_error(type(self).__name__, spec.shape)

    def _values_after(self, values: Values, demands: list[Demand], spec: Spec) -> list[Values]:
        """What may come out if these `values` reach it. It adds its `demands` on them."""
        if self._needs_unit and not values.are_intensities and self._is_training(spec):
            demands.append(Demand(type(self).__name__, values))
        if self._fill:
            demands += demands_of_numbers(self._named("fill"), self._fill, values)
        if self._is_intercepted():
            return [values.begun(UNKNOWN)]
        return [values._replace(are_noisy=True) if self._is_noisy else values]

    def _by_stage(self, drawn: Any) -> list[tuple[str, Any]]:
        """The rows that a draw prints: a stage's name, and its values."""
        return [(type(self).__name__, drawn)]

    def _distributions(self, shape: Shape) -> tuple[Distribution, ...]:
        return self._drawn_from

    def _draw(self, source: Source, spec: Spec) -> Any:
        return source.values(self._distributions(spec.shape))

    def _operations(self, drawn: Any, spec: Spec) -> Program:
        if type(self).forward is not Stage.forward:  # all that it does is in that `forward`
            return []
        raise InvalidArgumentError(
            f"{type(self).__name__} does not say what it does. Subclass ea.WarpStage for an affine "
            "warp, ea.BendStage for any other, ea.ColourStage for an affine map of the colours, or "
            "ea.PixelStage for any other change that moves nothing."
        )

    def _eval_operations(self, spec: Spec) -> Program:
        return []

    def _sizes_after(self, sizes: PossibleSizes, spec: Spec) -> SizesAfter:
        """What it makes of sizes that may differ. Raises if it cannot take one of them."""
        return sizes

    def _plan(self, spec: Spec) -> Step:
        """Its step in training mode. A subclass may add what integration can use, or work out
        beforehand what depends on the spec alone."""
        self._check_axes(spec)
        result = spec.resized(self._shape(spec.shape))
        operations = partial(self._operations, spec=spec)
        if type(self)._draw is not Stage._draw:
            return Step(spec, partial(self._draw, spec=spec), operations, None, lambda: result)
        each = self._distributions(spec.shape)
        return Step(spec, lambda source: source.values(each), operations, each, lambda: result)

    def _plan_for_sizes(self, spec: Spec) -> Tree:
        """Its step where the samples' sizes may differ: the ordinary one, made when they arrive.

        A value from each distribution is drawn now. Any other draw depends on the size, and so
        waits for it behind a seed.
        """
        sizes = spec.possible_sizes()
        name = type(self).__name__
        mixers = self._mixers()
        is_off = self._is_random and not self._is_training(spec)
        if mixers and sizes.are_drawn and not is_off:
            raise drawn_sizes_differ(name)
        self._check_axes(spec)
        is_seeded = type(self)._draw is not Stage._draw or sizes.are_signals
        # After a function there may be any channels, and a draw for three suits them all.
        channels = 3 if sizes.tried_channels else spec.shape[0]
        distributions = None
        if not (is_seeded or is_off):
            distributions = self._distributions((channels, *TYPICAL_SIZE))

        def draw(source: Source) -> Any:
            if is_off:
                return None
            return source.seeds() if distributions is None else source.values(distributions)

        def operations(drawn: Any, step: Step) -> Program:
            if drawn is None and not sizes.are_signals:  # no pixel changes, but labels may
                return self._eval_operations(spec)
            return deferred(
                step,
                drawn,
                name=name,
                mixers=mixers,
                resolve=on_arrival(self._own_step, spec, is_seeded),
                takes_any_sizes=self._is_size_free,
                takes_one_clip=is_seeded and not (mixers or self._is_size_free),
                may_use_threads=self._is_plain(),
                example=list if sizes.are_signals else partial(self._example, spec),
                bounds_of=partial(self._bounds_after, spec),
            )

        after = sizes if is_off else self._sizes_after(sizes, spec)
        return varying_step(spec, after, draw, operations, distributions)

    # What containers and engines call.

    def _own_step(self, spec: Spec) -> Tree:
        """Its step, whatever hooks it has."""
        if spec.sizes is not None:
            return self._kept_step(spec, self._plan_for_sizes)
        return self._kept_step(spec, self._new_step)

    def _kept_step(self, spec: Spec, make: Callable[[Spec], Tree]) -> Tree:
        """Sizes that a list brings are its own, but those that are drawn may well come again."""
        if is_recording() or not (spec.sizes is None or spec.sizes.are_drawn):
            return self._with_name(make(spec))
        kept = self._kept_steps
        step = kept.get(spec)
        if step is None:
            if len(kept) >= _MOST_KEPT_STEPS:
                kept.clear()
            step = kept[spec] = self._with_name(make(spec))
        return step

    def _with_name(self, tree: _Named) -> _Named:
        if isinstance(tree, Step):
            tree.name = type(self).__name__
        return tree

    def _new_step(self, spec: Spec) -> Step:
        scale = spec.scale
        if scale.value_range is None:
            return self._in_mode(self._plan(spec))
        if self._takes_any_scale or scale.holds_intensities:
            return with_working_fills(self._in_mode(self._plan(spec)), scale)
        return on_intensities(self._new_step(spec.scaled(scale.as_intensities())), spec)

    def _in_mode(self, step: Step) -> Step:
        """Let the step draw None in eval mode. It can replay a draw of either mode."""
        spec = step.spec
        of_draw = step.operations

        def operations(drawn: Any) -> Program:
            return self._eval_operations(spec) if drawn is None else of_draw(drawn)

        step.operations = operations
        if self._is_random and not self._is_training(spec):
            step.draw = lambda source: None
            step.distributions = step.mixer = None
        return self._with_name(step)

    def _step(self, spec: Spec, caller: object = None) -> Tree:
        """Its step. If it has hooks or overrides `forward`, the step calls the module so that they
        run, unless it is the `caller`, whose hooks are running already."""
        own = self._own_step(spec)
        if caller is self or not self._is_intercepted():
            return own
        last = steps.last_step(own)
        ends_apart = isinstance(last, Step) and not last.gives_one_size
        if spec.sizes is None and not ends_apart:
            return _as_call(self, own, spec)
        return _as_calls_on_arrival(self, own, spec)

    def _steps(self, spec: Spec) -> list[AnyStep]:
        """Its step as the plain list that the engines integrate."""
        return flat(self._step(spec))

    def _steps_for(self, images: Tensor) -> list[AnyStep]:
        """Its steps, once it is known that they suit these values."""
        return self._steps(checked(self, Spec.of(images), lambda: images))

    def _output(self, spec: Spec) -> Spec:
        """What comes out, which must have one size."""
        return of_one_size(steps.output(self._own_step(spec), spec))

    def _example(self, spec: Spec) -> Program:
        """Operations of the kinds that it gives for images of any size."""
        return steps.examples(flat(self._typical_step(spec)))

    def _bounds_after(self, spec: Spec, given: Bounds) -> Bounds:
        """Those of its results for images of any size."""
        return bounds_after(self._typical_step(spec), given)

    def _typical_step(self, spec: Spec) -> Tree:
        return self._own_step(spec.of_size(TYPICAL_SIZE)._replace(was_resized=True))

    def _in_turn(self) -> list["Stage"]:
        """The stages that it runs one after another: for all but a `Compose`, itself."""
        return [self]

    def _turns(self, scale: Scale) -> list[tuple["Stage", Scale]]:
        """The stages of `_in_turn`, each with the scale that reaches it."""
        return [(self, scale)]

    def _dtype(self, dtype: torch.dtype) -> torch.dtype:
        """The output's dtype."""
        return self._scale_after(Scale.of(dtype)).dtype

    def _members(self) -> list["Stage"]:
        return []

    def _mixers(self) -> list[Mixer]:
        return [mixer for member in self._members() for mixer in member._mixers()]

    def _value_ranges(self) -> list[ValueRange]:
        """Those that are stated anywhere in it."""
        return [part._range for part in parts(self) if part._range is not None]

    def _needs_colour(self) -> bool:
        """Whether it has values for three channels, so that a grey picture must become RGB."""
        return any(member._needs_colour() for member in self._members())

    def _is_training(self, spec: Spec) -> bool:
        if spec.training is not None:
            return spec.training
        return self.training if spec.mode is None else spec.mode

    def _is_plain(self) -> bool:
        """Whether it holds no code of the user's and nothing learnt, so any thread may run it."""
        is_users = self._is_intercepted() or not is_ours(type(self))
        return not is_users and not learnt(self) and all(m._is_plain() for m in self._members())

    def _is_intercepted(self) -> bool:
        """Whether it has hooks or a `forward` of its own, so that the module must be called."""
        has_forward = type(self).forward is not Stage.forward or "forward" in self.__dict__
        hooks = self._forward_hooks or self._forward_pre_hooks
        return has_forward or bool(hooks or self._backward_hooks or self._backward_pre_hooks)


def parts(stage: Stage) -> list[Stage]:
    """The stage, and every stage inside it."""
    return [stage, *[part for member in stage._members() for part in parts(member)]]


def outline(stage: Stage) -> str:
    """The names of its `parts`, by which a draw knows the pipeline that it was made for."""
    return " ".join([type(part).__name__ for part in parts(stage)])


def replayed(
    stage: Stage,
    params: Params,
    spec: Spec,
    sides: list[Shape] | None = None,
    caller: object = None,
) -> Program:
    """The operations of a kept draw. `sides` are each image's, if they form no batch."""
    check_fit(params, outline(stage), spec, is_for_list=sides is not None)
    if params._format < FORMAT:
        if stage._value_ranges():  # which no pipeline had then
            raise misfit(params, spec)
        program = Params._upgrade(stage, params, spec, sides)
        if program is not None:
            return program
    tree = stage._step(spec, caller)
    drawn_for = (sides or []) + steps.sides_drawn_for(tree)
    return steps.operations(tree, unpack(params, spec, drawn_for))


def _as_call(stage: Stage, own: Tree, spec: Spec) -> Step:
    """A step that calls the module, with a draw of its `own` tree."""

    def output() -> Spec:
        return steps.output(own, spec)

    def operations(drawn: Any) -> Program:
        call = partial(call_with_draw, stage, spec, FORMAT)
        return [CallModule(spec.shape, call, drawn, lambda: output().shape, stage._mixers())]

    distributions = own.distributions if isinstance(own, Step) else None
    draw = partial(steps.draw, own)
    sides = steps.sides_drawn_for(own)
    step = Step(spec, draw, operations, distributions, output, sides=sides, called=own)
    return stage._with_name(step)


def _as_calls_on_arrival(stage: Stage, own: Tree, spec: Spec) -> Step:
    """The same where sizes differ. The module is then called for one sample at a time."""
    result = steps.output(own, spec)
    # A hook may change the size, which only the stage's own fixed one rules out.
    after: Any = result.shape[1:] if result.sizes is None else result.sizes.forgotten()

    def step_for(arrived: Spec) -> Step:
        return _as_call(stage, stage._own_step(arrived), arrived)

    def operations(seeds: Tensor, step: Step) -> Program:
        return deferred(
            step,
            seeds,
            name=type(stage).__name__,
            mixers=stage._mixers(),
            resolve=on_arrival(step_for, spec, is_seeded=True),
            takes_any_sizes=False,
            may_use_threads=False,
            takes_one_clip=not stage._mixers(),
        )

    return varying_step(spec, after, Source.seeds, operations)


def call_with_draw(
    stage: Stage,
    spec: Spec | None,
    draw_format: int,
    images: Tensor,
    drawn: Any,
    labels: Any,
    **targets: Any,
) -> tuple[Any, ...]:
    """Call a stage that has hooks or a `forward` of its own. Returns a tuple."""
    arguments = (images,) if labels is None else (images, labels)
    made_for = images.shape[0], tuple(images.shape[1:])
    params = Params(drawn, outline(stage), *made_for, _format=draw_format)
    if spec is not None:
        # The call gets working values as floats, which no longer tell what the data's units are.
        has_range = spec.scale.value_range or stage._value_ranges()
        params = replace(params, _mode=spec.mode, _scale=spec.scale if has_range else None)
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
