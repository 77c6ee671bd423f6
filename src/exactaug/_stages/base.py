"""What every stage shares: calling, drawing, replaying and printing."""

import inspect
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from .._arguments import plain
from .._errors import DimensionMismatchError, InvalidArgumentError, InvalidImageSizeError
from .._labels import check_label_rows, map_tensors, refuse_masks
from .._laws import Law
from .._operations.base import Frame, Operation, Program
from .._operations.control import CallModule
from .._operations.mixing import MixLaw
from .._operations.random import Link, Step
from .._pixels import Shape, check_images, convert, hand_back, working_dtype
from .._quadrature import Nodes, atoms
from .._randomness import Generator, Source
from .._running.batch import Batch
from .._running.planes import read_planes
from .._running.run import run

_PICKLE_FORMAT = 2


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

    def __init__(self, **arguments: Any) -> None:
        super().__init__()
        for name, value in arguments.items():
            setattr(self, name, plain(value))
        self._configure()
        self._argument_names, self._format = tuple(arguments), _PICKLE_FORMAT

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if state.get("_format") != _PICKLE_FORMAT:  # what it derived may be of another kind
            self._configure()
            self._format = _PICKLE_FORMAT

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in vars(self).get("_argument_names", ()):
            super().__setattr__(name, value)
            return
        before = getattr(self, name)
        super().__setattr__(name, plain(value))
        try:
            self._configure()
        except ValueError:
            super().__setattr__(name, before)
            self._configure()
            raise

    def forward(
        self,
        images: Tensor,
        labels: Any = None,
        generator: Generator = None,
        *,
        params: Params | None = None,
        aligned: Any = None,
        masks: Any = None,
        mask_fill: float = 0,
    ) -> Any:
        """Augment a batch. Returns the images, or a tuple of those of `images`, `labels`,
        `aligned` and `masks` that were given, in that order.

        `aligned` and `masks` are tensors, or dicts or lists of them, that follow the geometry and
        the mixing of their image. Masks are read by nearest neighbour, with `mask_fill` outside.
        """
        given, single = self._as_batch(images)
        if labels is not None and given.ndim >= 4:
            refuse_masks(labels, images)
        if not single:
            check_label_rows(labels, given.shape[0])
        elif aligned is not None or masks is not None:
            aligned, masks = map_tensors(lambda tensor: tensor[None], (aligned, masks))
        targets, dtype = (
            read_planes(aligned, masks, given.shape[0], mask_fill),
            self._dtype(given.dtype),
        )
        batch = Batch(given, None if single else labels, targets, None, params is not None)
        if dtype == torch.float64:
            batch = batch.holding(convert(given, dtype))
        if params is None:
            batch = self._sample(batch, _source_for(given, generator), dtype)
        else:
            frame = Frame.of(batch.images)
            batch = run(self._own_program(self._unpack(params, frame), frame), batch, dtype)

        outputs = [hand_back(batch.images, given, dtype, may_alias=bool(batch.overwrite))]
        outputs += [target.value() for target in batch.targets]
        outputs = map_tensors(lambda tensor: tensor[0], outputs) if single else outputs
        if labels is not None:
            is_unmixed = single or batch.labels is labels
            outputs.insert(1, map_tensors(Tensor.clone, labels) if is_unmixed else batch.labels)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def draw(self, images: Tensor, generator: Generator = None) -> Params:
        """Draw for this batch without applying. `self(images, params=...)` replays the draw."""
        given, _ = self._as_batch(images)
        frame = Frame.of(given)
        drawn = self._draw_in_mode(_source_for(given, generator), frame)
        return Params(drawn, self._outline(), frame.samples, frame.shape, self._drawn_for(frame))

    def __repr__(self) -> str:
        parameters = inspect.signature(type(self).__init__).parameters
        shown = []
        for name in self._argument_names:
            default = parameters[name].default if name in parameters else None
            if default is inspect.Parameter.empty:
                shown.append(self._text_of(name))
            elif getattr(self, name) != default:
                shown.append(f"{name}={self._text_of(name)}")
        return f"{type(self).__name__}({', '.join(shown)})"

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

    def _frame(self, frame: Frame) -> Frame:
        return frame.shaped(self._shape(frame.shape))

    def _check(self, frame: Frame) -> None:
        self._shape(frame.shape)

    def _dtype(self, dtype: torch.dtype) -> torch.dtype:
        """The output's dtype."""
        return dtype

    def _draw(self, source: Source, frame: Frame) -> Any:
        raise NotImplementedError

    def _operations(self, drawn: Any, frame: Frame) -> Program:
        raise NotImplementedError

    def _operations_at_rest(self, frame: Frame) -> Program:
        """What the stage does in eval mode."""
        return []

    def _is_training(self, frame: Frame) -> bool:
        return self.training if frame.training is None else frame.training

    def _draw_in_mode(self, source: Source, frame: Frame) -> Any:
        """A draw, or None in eval mode."""
        self._check(frame)
        return (
            self._draw(source, frame) if self._is_training(frame) or not self._is_random else None
        )

    def _own_program(self, drawn: Any, frame: Frame) -> Program:
        return self._operations_at_rest(frame) if drawn is None else self._operations(drawn, frame)

    def _program(self, drawn: Any, frame: Frame) -> Program:
        """What a container runs for it: with hooks or a `forward` of its own, a call of it."""
        if not self._is_intercepted():
            return self._own_program(drawn, frame)
        laws = self._mix_laws()
        return [CallModule(frame.shape, self._call, drawn, lambda: self._frame(frame).shape, laws)]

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
        """The stages that it runs one after another, if that is all it does."""
        return []

    def _sample(
        self, batch: Batch, source: Source, dtype: Any, training: bool | None = None
    ) -> Batch:
        """Drawing as it goes spares the user's functions a trial call."""
        frame, stages = Frame.of(batch.images, training), self._in_turn()
        pending: list[Operation] = []
        for stage in stages or [self]:
            drawn = stage._draw_in_mode(source, frame)
            program = stage._program(drawn, frame) if stages else self._own_program(drawn, frame)
            pending += program
            if program and program[-1].is_opaque:
                batch, pending = run(pending, batch), []
                frame = Frame.of(batch.images, training)
            elif program:
                frame = frame.shaped(program[-1].result_shape)
        return run(pending, batch, dtype)

    def _links(self, frame: Frame) -> list[Link]:
        """Its law in training mode."""
        draw = partial(self._draw_in_mode, frame=frame)
        return [Step(frame, draw, partial(self._program, frame=frame))]

    def _drawn_for(self, frame: Frame) -> list[Shape]:
        """The sides that its draws depend on. A replay may be for other channels."""
        return [frame.shape[1:]]

    def _parts(self) -> list["Stage"]:
        """This stage and every stage inside it."""
        return [self]

    def _mix_laws(self) -> list[MixLaw]:
        return []

    def _outline(self) -> str:
        return " ".join([type(part).__name__ for part in self._parts()])

    def _named(self, argument: str) -> str:
        return f"{type(self).__name__}'s {argument}"

    def _text_of(self, argument: str) -> str:
        return repr(getattr(self, argument))

    def _as_batch(self, images: Tensor) -> tuple[Tensor, bool]:
        single = isinstance(images, Tensor) and images.ndim == 3 and not self._mix_laws()
        batch = images[None] if single else images
        check_images(batch)
        return batch, single

    def _unpack(self, params: Params, frame: Frame) -> Any:
        """The draw in `params`, on the frame's device."""
        if not isinstance(params, Params) or params._outline != self._outline():
            raise InvalidArgumentError(
                f"params is {params!r}. Pass the result of this {type(self).__name__}'s draw()."
            )
        fits = (params._count, params._shape[1:]) == (frame.samples, frame.shape[1:])
        if not fits or (params._drawn_for and params._drawn_for != self._drawn_for(frame)):
            raise DimensionMismatchError(
                f"params is {params!r} but images has shape {(frame.samples, *frame.shape)}, or a "
                "stage's size has changed since. Draw again for this batch."
            )
        self._check(frame)
        return map_tensors(lambda tensor: tensor.to(frame.device), params._drawn)


class LawStage(Stage):
    """A stage whose whole draw is one value from each of a few laws. See `Step`."""

    _parameter_laws: tuple[Law, ...] = ()

    def _laws(self, shape: Shape) -> tuple[Law, ...]:
        return self._parameter_laws

    def _exact_nodes(self, law: Law, position: int, shape: Shape) -> Nodes | None:
        return atoms(law)

    def _independent_parts(self, frame: Frame) -> list[Link]:
        return []

    def _draw(self, source: Source, frame: Frame) -> tuple[Tensor, ...]:
        return source.values(self._laws(frame.shape))

    def _links(self, frame: Frame) -> list[Link]:
        self._check(frame)
        draw, program = partial(self._draw, frame=frame), partial(self._program, frame=frame)
        exact, parts = partial(self._exact_nodes, shape=frame.shape), self._independent_parts
        return [Step(frame, draw, program, self._laws(frame.shape), exact, partial(parts, frame))]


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
