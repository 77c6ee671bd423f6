"""What every stage shares: calling, drawing, replaying and printing."""

import inspect
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from .._arguments import number, plain
from .._errors import DimensionMismatchError, InvalidArgumentError, InvalidImageSizeError
from .._labels import check_label_rows, map_tensors, refuse_masks
from .._laws import Law
from .._pixels import Shape, check_images, working_dtype
from .._quadrature import Nodes, atoms
from .._randomness import Generator, Source
from .batch import Batch, Frame, gather_companions, hand_back, restore_companions
from .fusion import Run


@dataclass(frozen=True, repr=False, eq=False)
class Params:
    """One draw of a stage for one batch. Opaque: pass it back as `params=`."""

    _drawn: Any
    _outline: str
    _count: int
    _shape: Shape

    def __repr__(self) -> str:
        return f"<a draw of {self._outline} for {self._count} samples of shape {self._shape}>"


class Stage(nn.Module):
    """A random augmentation.

    A subclass hands its constructor's arguments to this one, which keeps them as attributes, and
    reads them in `_configure`. That runs again whenever one is assigned, so a strength can follow
    a schedule. Every tensor in a draw has the batch as its first axis.
    """

    _is_random = True
    _is_affine = True
    _keeps_range = True

    def __init__(self, **arguments: Any) -> None:
        super().__init__()
        for name, value in arguments.items():
            setattr(self, name, plain(value))
        self._configure()
        self._argument_names = tuple(arguments)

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
        companions = gather_companions(aligned, masks, given, single)
        dtype = self._dtype(given.dtype)
        fill = number("mask_fill", mask_fill) if companions else 0
        batch = Batch(given, labels, tuple(companions), fill, dtype, None)
        if params is None:
            batch = self._sample(batch, _source_for(given, generator))
        else:
            batch = self._run(batch, self._unpack(params, given))

        result = hand_back(batch.images, given, dtype, may_alias=bool(batch.overwrite))
        outputs = [result[0] if single else result]
        if labels is not None:
            outputs.append(
                map_tensors(Tensor.clone, labels) if batch.labels is labels else batch.labels
            )
        if aligned is not None or masks is not None:
            nests = restore_companions((aligned, masks), companions, batch.companions, single)
            outputs += [nest for nest in nests if nest is not None]
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def draw(self, images: Tensor, generator: Generator = None) -> Params:
        """Draw for this batch without applying. `self(images, params=...)` replays the draw."""
        given, _ = self._as_batch(images)
        drawn = self._draw_in_mode(_source_for(given, generator), Frame.of(given))
        return Params(drawn, self._outline(), given.shape[0], tuple(given.shape[1:]))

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
        return Frame(self._shape(frame.shape), frame.dtype, frame.device)

    def _dtype(self, dtype: torch.dtype) -> torch.dtype:
        """The output's dtype."""
        return dtype

    def _draw(self, source: Source, frame: Frame) -> Any:
        raise NotImplementedError

    def _transform(self, batch: Batch, drawn: Any) -> Batch:
        raise NotImplementedError

    def _rest(self, batch: Batch) -> Batch:
        """What the stage does in eval mode."""
        return batch

    def _draw_in_mode(self, source: Source, frame: Frame) -> Any:
        """A draw, or None in eval mode."""
        self._check(frame)
        return self._draw(source, frame) if self.training or not self._is_random else None

    def _check(self, frame: Frame) -> None:
        self._shape(frame.shape)

    def _join(self, run: Run, drawn: Any) -> bool:
        """Add this draw to a fused pass, if it fits."""
        return False

    def _run(self, batch: Batch, drawn: Any) -> Batch:
        return run_in_turn([(self, drawn)], batch)

    def _sample(self, batch: Batch, source: Source) -> Batch:
        return self._run(batch, self._draw_in_mode(source, Frame.of(batch.images)))

    def _parts(self) -> list["Stage"]:
        """This stage and every stage inside it."""
        return [self]

    def _holds(self, kind: type["Stage"]) -> bool:
        return any(isinstance(part, kind) for part in self._parts())

    def _mixes(self) -> bool:
        return False

    def _outline(self) -> str:
        return " ".join([type(part).__name__ for part in self._parts()])

    def _named(self, argument: str) -> str:
        return f"{type(self).__name__}'s {argument}"

    def _text_of(self, argument: str) -> str:
        return repr(getattr(self, argument))

    def _as_batch(self, images: Tensor) -> tuple[Tensor, bool]:
        single = isinstance(images, Tensor) and images.ndim == 3 and not self._mixes()
        batch = images[None] if single else images
        check_images(batch)
        return batch, single

    def _unpack(self, params: Params, images: Tensor) -> Any:
        """The draw in `params`, on the images' device. It may be for other channels."""
        if not isinstance(params, Params) or params._outline != self._outline():
            raise InvalidArgumentError(
                f"params is {params!r}. Pass the result of this {type(self).__name__}'s draw()."
            )
        if (params._count, params._shape[1:]) != (images.shape[0], tuple(images.shape[2:])):
            raise DimensionMismatchError(
                f"params is {params!r} but images has shape {tuple(images.shape)}. "
                "Draw again for this batch."
            )
        self._check(Frame.of(images))
        return map_tensors(lambda tensor: tensor.to(images.device), params._drawn)


class LawStage(Stage):
    """A stage whose whole draw is one value from each of a few laws, so that it has nodes."""

    _parameter_laws: tuple[Law, ...] = ()

    def _laws(self, shape: Shape) -> tuple[Law, ...]:
        return self._parameter_laws

    def _exact_nodes(self, law: Law, position: int, shape: Shape) -> Nodes | None:
        """Nodes for one of the laws that give the output's mean and covariance to round-off."""
        return atoms(law)

    def _independent_parts(self, shape: Shape) -> list["LawStage"]:
        """Stages with fewer laws each that, one after another, have this stage's law."""
        return [self]

    def _draw(self, source: Source, frame: Frame) -> tuple[Tensor, ...]:
        return source.values(self._laws(frame.shape))


def run_in_turn(draws: list[tuple[Stage, Any]], batch: Batch) -> Batch:
    """Apply each stage's draw, in as few passes as the fused template allows."""
    last_dtype, run = batch.last_dtype, Run(batch)
    for position, (stage, drawn) in enumerate(draws):
        if drawn is not None and run.is_open and stage._join(run, drawn):
            continue
        if run.recipe is not None:
            run = Run(run.finish(None))
            if drawn is not None and run.is_open and stage._join(run, drawn):
                continue
        batch = run.finish(last_dtype if position + 1 == len(draws) else None)
        run = Run(stage._rest(batch) if drawn is None else stage._transform(batch, drawn))
    return run.finish(last_dtype)


def _source_for(images: Tensor, generator: Generator) -> Source:
    return Source(
        images.shape[0], images.device, generator, noise_dtype=working_dtype(images.dtype)
    )
