"""What every stage shares: calling, drawing, replaying and printing."""

import inspect
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from .._core.checks import plain
from .._core.distributions import Distribution, frozen, learnt_tensors
from .._core.errors import DimensionMismatchError, InvalidArgumentError, InvalidImageSizeError
from .._core.labels import map_tensors
from .._core.quadrature import Nodes, atoms
from .._core.tensors import Shape, as_images, check_images, working_dtype
from .._ops.control import CallModule
from .._ops.mixing import Mixer
from .._ops.operation import Operation, Program, Spec
from .._ops.randomness import Generator, Source, draw_seed, private_generator
from .._ops.running.batch import Batch
from .._ops.running.inputs import Beside, read_input
from .._ops.running.run import Begin, resuming
from .._ops.steps import AnyStep, Slide, Step
from .differing_sizes import Framing, bring_to_one_size
from .strengths import Strength

_PICKLE_FORMAT = 3


@dataclass(frozen=True, repr=False, eq=False)
class Params:
    """One draw of a stage for one batch. Opaque: pass it back as `params=`."""

    _drawn: Any
    _outline: str
    _count: int
    _shape: Shape
    _drawn_for: list[Shape] | None = None

    def __repr__(self) -> str:
        return f"<a draw of {self._outline} for {self._count} samples of shape {self._shape}>"


class Stage(nn.Module):
    """A random augmentation.

    A subclass hands its constructor's arguments to this one, which keeps them as attributes, and
    reads them in `_configure`. That runs again whenever one is assigned, so a strength can follow
    a schedule. It gives `_draw`, whose tensors have the batch as their first axis, and
    `_operations`, which says what a draw means.
    """

    _is_random = True
    _keeps_range = False
    _strengths: ClassVar[dict[str, Strength]] = {}

    def __init__(self, **arguments: Any) -> None:
        super().__init__()
        for name, value in arguments.items():
            self._set_argument(name, value)
        self._configure()
        self._argument_names, self._format = tuple(arguments), _PICKLE_FORMAT

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if state.get("_format") != _PICKLE_FORMAT:  # what it derived may be of another kind
            for stale in ("_parameter_laws", "_law"):
                vars(self).pop(stale, None)
            self._add_newer_arguments()
            self._configure()
            self._format = _PICKLE_FORMAT

    def _add_newer_arguments(self) -> None:
        owner = next(
            kind for kind in type(self).__mro__ if kind.__module__.partition(".")[0] == "exactaug"
        )
        for name, default in (owner.__init__.__kwdefaults__ or {}).items():  # type: ignore[misc]
            if name not in self._argument_names:
                setattr(self, name, default)
                self._argument_names += (name,)

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in vars(self).get("_argument_names", ()):
            super().__setattr__(name, value)
            return
        before = getattr(self, name)
        try:
            self._set_argument(name, value)
            self._configure()
        except ValueError:
            self._set_argument(name, before)
            self._configure()
            raise

    def _set_argument(self, name: str, value: Any) -> None:
        """A `Parameter` inside a pair or a distribution is registered too, as name_0, name_1 and so
        on."""
        tensors = learnt_tensors(value := plain(value))
        if tensors and not self._may_learn(name):
            raise InvalidArgumentError(
                f"{self._named(name)} can take no gradient. Pass a plain number, or detach it."
            )
        for old in [each for each in self._parameters if re.fullmatch(rf"{name}(_\d+)?", each)]:
            del self._parameters[old]
        super().__setattr__(name, value)
        for place, tensor in enumerate(tensors):
            if tensor is not value and isinstance(tensor, nn.Parameter):
                self.register_parameter(f"{name}_{place}", tensor)

    def _may_learn(self, argument: str) -> bool:
        return argument in self._strengths and self._strengths[argument].has_gradient

    def _learnt(self) -> list[Tensor]:
        return learnt_tensors(tuple([getattr(self, name) for name in self._argument_names]))

    def _freeze(self) -> None:
        """Put the present values in the place of learnt ones."""
        for name in self._argument_names:
            if learnt_tensors(getattr(self, name)):
                self._set_argument(name, frozen(getattr(self, name)))
        self._configure()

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
        reduced_decoding: bool = False,
    ) -> Any:
        """Augment a batch. Returns the images, or a tuple of those of `images`, `labels`,
        `aligned`, `masks` and `instances` that were given, in that order.

        `images` is a tensor, or a list of (C, H, W) tensors, Pillow images, files' bytes or paths,
        which the pipeline must bring to one size. With `reduced_decoding`, a JPEG that is to shrink
        twofold or more is decoded smaller, which is quicker and changes the pixels a little.

        `aligned` and `masks` follow the geometry and the mixing of their image. Beside a tensor
        they are tensors, or dicts or lists of them; beside a list they have an item for each image.
        Masks are read by nearest neighbour, with `mask_fill` outside.

        `instances` has a dict for each image, with any of "boxes", "labels", "masks" and
        "keypoints". An instance goes when nothing of its box is left, or less than
        `min_visibility`. A mirror image swaps the keypoints in `flip_pairs`.
        """
        others = (labels, generator, params, aligned, masks, instances)
        if all(each is None for each in others) and (done := self._alone(images)) is not None:
            return done
        beside = Beside(labels, aligned, masks, mask_fill, instances, min_visibility, flip_pairs)
        given = read_input(images, self._mixers, beside, reduced_decoding)
        dtype = self._dtype(given.like.dtype)
        spec = given.spec(dtype)
        begin = partial(given.begin, spec=spec)
        if given.sides is not None:
            seed = self._unpack(params, spec, given.sides) if params else draw_seed(generator)
            source = _source_for(given.like, private_generator(seed, device=spec.device))
            rest, spec = bring_to_one_size(self, given, source, spec)
            batch = self._sample(begin, spec, source, dtype, rest)
        elif params is None:
            batch = self._sample(begin, spec, _source_for(given.like, generator), dtype)
        else:
            batch = begin(
                self._own_program(self._unpack(params, spec), spec), dtype, is_replay=True
            )
        return given.outputs(batch, dtype)

    def draw(self, images: Any, generator: Generator = None) -> Params:
        """Draw for this batch without applying. `self(images, params=...)` replays the draw."""
        given = read_input(images, self._mixers)
        spec, source = Spec.of(given.like), _source_for(given.like, generator)
        drawn = draw_seed(generator) if given.sides else self._draw_in_mode(source, spec)
        sides = given.sides or self._drawn_for(spec)
        return Params(drawn, self._outline(), spec.samples, spec.shape, sides)

    def __repr__(self) -> str:
        parameters = inspect.signature(type(self).__init__).parameters
        shown = []
        for name in self._argument_names:
            default = parameters[name].default if name in parameters else None
            if default is inspect.Parameter.empty:
                shown.append(self._text_of(name))
            elif frozen(getattr(self, name)) != default:
                shown.append(f"{name}={self._text_of(name)}")
        return f"{type(self).__name__}({', '.join(shown)})"

    def _alone(self, image: Any) -> Tensor | None:
        """A quicker way to the same result for one image with nothing beside it, if it has one."""
        return None

    def _configure(self) -> None:
        """Check the arguments, and derive from them what the stage works with."""

    def _shape(self, shape: Shape) -> Shape:
        """The output's shape. Raises if the stage cannot take this input."""
        if len(shape) != 3:
            raise InvalidImageSizeError(
                f"{type(self).__name__} got a batch of samples of shape {shape}. Pass images "
                "(B, C, H, W) or signals (B, C, 1, L). A pipeline that mixes takes no single "
                "(C, H, W) image: mix the batch afterwards, or pass image[None]."
            )
        return shape

    def _output(self, spec: Spec) -> Spec:
        return spec.shaped(self._shape(spec.shape))

    def _check(self, spec: Spec) -> None:
        self._shape(spec.shape)

    def _dtype(self, dtype: torch.dtype) -> torch.dtype:
        """The output's dtype."""
        return dtype

    def _draw(self, source: Source, spec: Spec) -> Any:
        raise NotImplementedError

    def _operations(self, drawn: Any, spec: Spec) -> Program:
        raise NotImplementedError

    def _eval_operations(self, spec: Spec) -> Program:
        """What the stage does in eval mode."""
        return []

    def _is_training(self, spec: Spec) -> bool:
        return self.training if spec.training is None else spec.training

    def _draw_in_mode(self, source: Source, spec: Spec) -> Any:
        """A draw, or None in eval mode."""
        self._check(spec)
        return self._draw(source, spec) if self._is_training(spec) or not self._is_random else None

    def _own_program(self, drawn: Any, spec: Spec) -> Program:
        return self._eval_operations(spec) if drawn is None else self._operations(drawn, spec)

    def _program(self, drawn: Any, spec: Spec) -> Program:
        """What a container runs for it: with hooks or a `forward` of its own, a call of it."""
        if not self._is_intercepted():
            return self._own_program(drawn, spec)
        distributions = self._mixers()
        return [
            CallModule(
                spec.shape, self._call, drawn, lambda: self._output(spec).shape, distributions
            )
        ]

    def _is_intercepted(self) -> bool:
        has_forward = type(self).forward is not Stage.forward or "forward" in self.__dict__
        hooks = self._forward_hooks or self._forward_pre_hooks
        return has_forward or bool(hooks or self._backward_hooks or self._backward_pre_hooks)

    def _call(self, images: Tensor, drawn: Any, labels: Any, **targets: Any) -> tuple[Any, ...]:
        arguments = (images,) if labels is None else (images, labels)
        params = Params(drawn, self._outline(), images.shape[0], tuple(images.shape[1:]))
        try:
            inspect.signature(self.forward).bind(*arguments, params=params, **targets)
        except TypeError as error:
            raise InvalidArgumentError(
                f"{type(self).__name__} has a forward of its own, which cannot be called here "
                f"({error}). Give it (self, images, *args, **kwargs), and pass them all on."
            ) from None
        result = self(*arguments, params=params, **targets)
        outputs = result if isinstance(result, tuple) else (result,)
        check_result(type(self).__name__, outputs[0], images)
        return outputs

    def _in_turn(self) -> list["Stage"]:
        """The stages that it runs one after another: for all but a `Compose`, itself."""
        return [self]

    def _next_program(self, stage: "Stage", source: Source, spec: Spec) -> Program:
        """A fresh draw of one of the stages that it runs in turn."""
        drawn = stage._draw_in_mode(source, spec)
        return self._own_program(drawn, spec) if stage is self else stage._program(drawn, spec)

    def _sample(
        self, begin: Begin, spec: Spec, source: Source, dtype: Any, stages: Any = None
    ) -> Batch:
        """Drawing as it goes spares the user's functions a trial call."""
        pending: list[Operation] = []
        for stage in self._in_turn() if stages is None else stages:
            pending += (program := self._next_program(stage, source, spec))
            if program and program[-1].is_opaque:
                batch, pending = begin(pending, None), []
                begin, spec = resuming(batch), spec.shaped(tuple(batch.images.shape[1:]))
            elif program:
                spec = spec.shaped(program[-1].result_shape)
        return begin(pending, dtype)

    def _framing(self, source: Source, sides: Tensor, spec: Spec) -> Framing | None:
        """Its draw for images of differing `sides` (B, 2), if that is a box in each."""
        return None

    def _steps(self, spec: Spec) -> list[AnyStep]:
        """Its distribution in training mode."""
        draw = partial(self._draw_in_mode, spec=spec)
        return [Step(spec, draw, partial(self._program, spec=spec))]

    def _drawn_for(self, spec: Spec) -> list[Shape]:
        """The sides that its draws depend on. A replay may be for other channels."""
        return [spec.shape[1:]]

    def _parts(self) -> list["Stage"]:
        """This stage and every stage inside it."""
        return [self]

    def _mixers(self) -> list[Mixer]:
        return []

    def _outline(self) -> str:
        return " ".join([type(part).__name__ for part in self._parts()])

    def _named(self, argument: str) -> str:
        return f"{type(self).__name__}'s {argument}"

    def _text_of(self, argument: str) -> str:
        return repr(frozen(getattr(self, argument)))

    def _as_batch(self, images: Any) -> tuple[Tensor, bool]:
        """Images of one size as a batch, and whether it was a single one."""
        given = read_input(as_images(images), self._mixers)
        if len(sides := set(given.sides or ())) > 1:
            raise DimensionMismatchError(
                f"images holds {len(sides)} sizes. Resize or crop them to one first."
            )
        return given.stacked(), given.is_single

    def _unpack(self, params: Params, spec: Spec, sides: list[Shape] | None = None) -> Any:
        """The draw in `params`, on the spec's device. For differing `sides` it is a seed."""
        if not isinstance(params, Params) or params._outline != self._outline():
            raise InvalidArgumentError(
                f"params is {params!r}. Pass the result of this {type(self).__name__}'s draw()."
            )
        fits = (params._count, params._shape[1:]) == (spec.samples, spec.shape[1:])
        fits &= isinstance(params._drawn, int) == bool(sides)
        if not fits or (
            params._drawn_for and params._drawn_for != (sides or self._drawn_for(spec))
        ):
            raise DimensionMismatchError(
                f"params is {params!r} but images has shape {(spec.samples, *spec.shape)}, or a "
                "stage's size has changed since. Draw again for this batch."
            )
        if not sides:
            self._check(spec)
        return map_tensors(lambda tensor: tensor.to(spec.device), params._drawn)


class DrawnStage(Stage):
    """A stage whose whole draw is one value from each of a few distributions. See `Step`."""

    _parameter_distributions: tuple[Distribution, ...] = ()

    def _distributions(self, shape: Shape) -> tuple[Distribution, ...]:
        return self._parameter_distributions

    def _exact_nodes(self, distribution: Distribution, position: int, shape: Shape) -> Nodes | None:
        return atoms(distribution)

    def _independent_parts(self, spec: Spec) -> list[AnyStep]:
        return []

    def _slides(self, spec: Spec) -> list[Slide]:
        return []

    def _draw(self, source: Source, spec: Spec) -> tuple[Tensor, ...]:
        return source.values(self._distributions(spec.shape))

    def _steps(self, spec: Spec) -> list[AnyStep]:
        self._check(spec)
        draw, program = partial(self._draw, spec=spec), partial(self._program, spec=spec)
        exact, parts = partial(self._exact_nodes, shape=spec.shape), self._independent_parts
        others = partial(parts, spec), partial(self._slides, spec)
        return [Step(spec, draw, program, self._distributions(spec.shape), exact, *others)]


def check_result(owner: str, result: Any, images: Tensor) -> None:
    check_images(result, f"The result of {owner}")
    if result.shape[0] != images.shape[0]:
        raise DimensionMismatchError(
            f"The result of {owner} has {result.shape[0]} rows for {images.shape[0]} images. "
            "Return one each."
        )


def _source_for(images: Tensor, generator: Generator) -> Source:
    dtype = working_dtype(images.dtype)
    return Source(images.shape[0], images.device, generator, noise_dtype=dtype)
