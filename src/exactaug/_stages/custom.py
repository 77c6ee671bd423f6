"""The user's functions as stages."""

import copy
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import KW_ONLY, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from .._core.checks import flag
from .._core.distributions import Parameter, as_distribution, frozen
from .._core.errors import InvalidArgumentError
from .._core.modes import evaluating
from .._core.tensors import Shape, to_working
from .._ops.control import CallFunction, CallLinear
from .._ops.operation import Program, Spec
from .._ops.randomness import Source, private_generator
from .._ops.scaling import given_intensities
from .._ops.seeding import seeded
from .._ops.sizes import PossibleSizes
from .._ops.steps import Step
from .arguments import declared, is_ours
from .base import Stage, check_result
from .deferring import SizesAfter
from .ranges import UNKNOWN, Demand, Values, far_ends, may_look, refuse_seen
from .trial import CodeTrial

_TRIALS = 6
_SIZE_TO_TRY = (64, 64)


class Custom(Stage):
    """A function of which nothing is known: its output's shape is found by trying it.

    Args:
        moves: Whether the function may move pixels, in which case masks, aligned tensors and
            instances are refused. False says that it leaves every pixel in its place, so that they
            may pass it.
    """

    fn: Callable[..., Tensor]
    moves: bool
    _takes_any_rank = True
    _takes_any_scale = True  # the call of the function converts for itself
    _advice = ""
    """What to use in its place beside masks or instances, if that is known."""
    _is_by_sample = False

    def _configure(self) -> None:
        flag(self._named("moves"), self.moves)
        if not callable(self.fn) or isinstance(self.fn, type):
            raise InvalidArgumentError(
                f"{self.fn!r} is not a stage or a function of a batch. Pass one such as Rotate(15)."
            )
        self._shapes: dict[Shape, Shape] = {}

    def _trial_values(self, like: Tensor) -> tuple[Tensor, ...]:
        return ()

    def _shape(self, shape: Shape) -> Shape:
        return shape

    def _is_misread(self, spec: Spec) -> bool:
        return False

    def _values_after(self, values: Values, demands: list[Demand], spec: Spec) -> list[Values]:
        if torch.compiler.is_compiling():
            return [values.begun(UNKNOWN)]
        if self._is_random and not self._is_training(spec):
            return [values]
        return [values.begun(id(self.fn))]

    def _plan(self, spec: Spec) -> Step:
        step = super()._plan(spec)
        if self._is_training(spec) or not self._is_random:
            step.output = lambda: self._tried(spec)
        return step

    def _is_plain(self) -> bool:
        return False

    def _sizes_after(self, sizes: PossibleSizes, spec: Spec) -> SizesAfter:
        def channels() -> int:
            size = sizes.extremes[0].long().tolist() if sizes.are_known else _SIZE_TO_TRY
            arriving = spec.of_size(size)
            for given, result in self._shapes.items():
                if given[0] == arriving.shape[0]:
                    return result[0]
            return self._output(arriving._replace(was_resized=True)).shape[0]

        after = PossibleSizes(are_signals=sizes.are_signals) if self.moves else sizes
        return replace(after, tried_channels=channels)

    def _tried(self, spec: Spec) -> Spec:
        shape = self._shapes.get(spec.shape)
        if shape is None:
            # A copy of a module, so that the trial leaves no trace in running statistics.
            fn = copy.deepcopy(self.fn) if isinstance(self.fn, nn.Module) else self.fn
            grey = torch.full((2, *spec.shape), 0.5, dtype=spec.dtype, device=spec.device)
            with torch.no_grad(), seeded(0):
                shape = tuple(self._result(fn, grey, self._trial_values(grey), spec).shape[1:])
        return spec.shaped(shape)

    def _applied(self, fn: Any, images: Tensor, values: Any, spec: Spec) -> Any:
        return fn(images, *[value.to(images.dtype) for value in values])

    def _result(self, fn: Any, images: Tensor, values: Any, spec: Spec) -> Tensor:
        result = self._applied(fn, images, values, spec)
        check_result(self._text_of("fn"), result, images)
        if not torch.compiler.is_compiling():
            # Past `__setattr__`, which would forget the steps.
            vars(self)["_shapes"] = {tuple(images.shape[1:]): tuple(result.shape[1:])}
        return to_working(result).to(images.dtype)

    def _calling(self, spec: Spec, values: Any, seeds: Tensor | None = None) -> Program:
        name = self._text_of("fn")
        what = f"the result of {name}"
        demands = [each for each in spec.demands if each.values.origin == id(self.fn)]
        is_in_eval = False in (spec.training, spec.mode)

        def call(images: Tensor, values: Any) -> Tensor:
            # It is not to blame for what the pipeline's noise had done before.
            is_noisy = demands and demands[0].values.are_noisy and may_look(self, spec, what)
            is_excused = is_noisy and far_ends(images)
            with evaluating(self.fn) if is_in_eval else nullcontext():
                result = self._result(self.fn, images, values, spec)
            if demands:
                refuse_seen(self, spec, [] if is_excused else demands, lambda: result, what)
            return result

        def result_shape() -> Shape:
            return self._tried(spec).shape

        function = given_intensities(call, spec.scale)
        fields = name, self.moves, seeds, self._advice, self._is_by_sample
        return [CallFunction(spec.shape, function, values, result_shape, *fields)]

    def _text_of(self, argument: str) -> str:
        return getattr(self.fn, "__name__", None) or repr(self.fn)


class Parametric(Custom):
    """Your own function of the images and of random values, as a stage.

    It need not be linear, and is integrated with nodes like any stage.

    Args:
        fn: It is called as `fn(images, *values)`, with a batch of floats and a (B,) tensor for each
            of the `laws`, and returns the new batch. It must treat each sample by itself, and take
            all its randomness from the values.
        *laws: One for each random value. A number r draws from −r to r.
        linear: True says that the function is affine in the images. That is checked, and the stage
            then has an `operator`, and is exact for a finite distribution wherever it stands.

    >>> gamma = ea.Parametric(lambda x, g: x ** g[:, None, None, None], ea.LogUniform(0.5, 2))
    >>> gamma(torch.rand(8, 3, 32, 32)).shape
    torch.Size([8, 3, 32, 32])
    """

    laws: tuple[Parameter, ...]
    linear: bool

    def __init__(
        self, fn: Callable[..., Tensor], *laws: Parameter, linear: bool = False, moves: bool = True
    ) -> None:
        super().__init__(fn=fn, laws=laws, linear=linear, moves=moves)

    def _configure(self) -> None:
        super()._configure()
        name = self._named("distribution")
        self._drawn_from = tuple(as_distribution(name, each) for each in self.laws)
        flag(self._named("linear"), self.linear)
        self._widest: dict[Shape, torch.dtype] = {}

    def _may_learn(self, argument: str) -> bool:
        return True

    def _trial_values(self, like: Tensor) -> tuple[Tensor, ...]:
        return tuple(each._quantile(like.new_full((2,), 0.5)) for each in self._drawn_from)

    def _operations(self, drawn: tuple[Tensor, ...], spec: Spec) -> Program:
        call: Any = self._calling(spec, drawn)[0]
        if not self.linear or torch.compiler.is_compiling():
            return [call]
        if spec.shape not in self._widest:
            self._widest[spec.shape] = self._checked_dtype(spec)
        widest = self._widest[spec.shape]

        def function(images: Tensor, values: Any) -> Tensor:
            narrowed = images.to(widest) if images.dtype == torch.float64 else images
            return call.function(narrowed, values).to(images.dtype)

        return [CallLinear(**{**vars(call), "function": function})]

    def _checked_dtype(self, spec: Spec) -> torch.dtype:
        """float64, unless the function has float32 weights of its own."""
        try:
            self._check_affine(spec._replace(dtype=torch.float64))
        except RuntimeError:
            self._check_affine(spec._replace(dtype=torch.float32))
            return torch.float32
        return torch.float64

    @torch.no_grad()
    def _check_affine(self, spec: Spec) -> None:
        """Far outside 0…1 too, where a clamp shows, and with the samples in another order."""
        source = Source(_TRIALS, spec.device, private_generator(0), noise_dtype=spec.dtype)
        first = 3 * source.normal(*spec.shape)
        second = source.normal(*spec.shape)
        values = source.values(self._drawn_from)
        rolled_blend = first.lerp(second, 0.3).roll(1, 0)
        rolled_values = [each.roll(1, 0) for each in values]
        with seeded(0):
            of_first = self._result(self.fn, first, values, spec)
            of_second = self._result(self.fn, second, values, spec)
            of_blend = self._result(self.fn, rolled_blend, rolled_values, spec).roll(-1, 0)
        gap = of_blend - of_first.lerp(of_second, 0.3)
        if not gap.norm() <= 1e-5 * of_first.norm():
            raise InvalidArgumentError(
                f"{self._text_of('fn')} is not affine in each image by itself, or draws random "
                "numbers of its own. Leave out linear=True."
            )

    def __repr__(self) -> str:
        options = ["linear=True"] * self.linear + ["moves=False"] * (not self.moves)
        shown = [self._text_of("fn"), *map(repr, frozen(self.laws)), *options]
        return f"Parametric({', '.join(shown)})"


class _Finding(NamedTuple):
    """What a trial has shown of a function's results."""

    varies: bool
    resizes: bool


@declared
class Function(Custom):
    """What any other callable in a pipeline becomes. It also runs in eval mode.

    Its draw is a seed for torch's random operations, so a random function obeys `generator=` and
    can be replayed. A model's `predict` leaves a random one out.

    Args:
        fn: A function or module that takes a batch of floats and returns the new batch.

    >>> ea.Function(torch.sqrt, moves=False)
    Function(sqrt, moves=False)
    """

    fn: Callable[[Tensor], Tensor]
    _: KW_ONLY
    moves: bool = True
    _is_random = False
    _repeats = 48

    def _configure(self) -> None:
        super()._configure()
        self._findings: dict[Shape, _Finding] = {}

    def _varies(self, spec: Spec) -> bool:
        """Whether equal images give unequal results, whatever generator is behind that."""
        if spec.shape not in self._findings:
            self._findings[spec.shape] = self._found_by_trial(spec)
        return self._findings[spec.shape].varies

    @torch.no_grad()
    def _found_by_trial(self, spec: Spec) -> _Finding:
        images = Source(2, spec.device, private_generator(0)).uniform(*spec.shape, dtype=spec.dtype)
        # A network is slow, and so is tried least.
        is_network = isinstance(self.fn, nn.Module) and any(True for _ in self.fn.parameters())
        with evaluating(self.fn):
            trial = CodeTrial(lambda: self._result(self.fn, images.clone(), (), spec))
            other = trial.other_result(1 if is_network else self._repeats)
        results = [trial.first] if other is None else [trial.first, other]
        resizes = any(result.shape != images.shape for result in results)
        return _Finding(varies=other is not None, resizes=resizes)

    def _draw(self, source: Source, spec: Spec) -> Any:
        if torch.compiler.is_compiling() or not self._is_training(spec):
            return ()
        return source.seeds()

    def _operations(self, drawn: Any, spec: Spec) -> Program:
        if spec.training is False and self._varies(spec):
            if self._findings[spec.shape].resizes:
                raise InvalidArgumentError(
                    f"{self._text_of('fn')} is random and changes the size, so a prediction can "
                    "neither run it nor leave it out. Use Crop or ResizedCrop."
                )
            return []
        return self._calling(spec, (), drawn if isinstance(drawn, Tensor) else None)

    def __repr__(self) -> str:
        name = self._text_of("fn")
        return name if self.moves else f"Function({name}, moves=False)"


def has_only_forward(stage: Stage) -> bool:
    """Whether it is a user's direct subclass of `Stage`, which says what it does in `forward`."""
    kind = type(stage)
    if kind.forward is Stage.forward or kind._operations is not Stage._operations:
        return False
    return next(filter(is_ours, kind.__mro__)) is Stage
