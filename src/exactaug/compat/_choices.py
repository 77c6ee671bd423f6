"""Choices that do not break the fused pass."""

from typing import Any

import torch
from torch import Tensor

from .._core.distributions import Parameter, coin
from .._ops.operation import Program, Spec
from .._stages.base import DrawnStage
from .._stages.branching import OneOf
from .._stages.colour.adjust import ColorJitter


class Either(OneOf):
    """`OneOf` for stages that do not mix. A lone image gets the operations of its own branch, which
    fuse with those around them."""

    def _operations(self, drawn: tuple[Tensor, tuple[Any, ...]], spec: Spec) -> Program:
        choice, draws = drawn
        # Looking at the choice would stall an accelerator.
        if len(choice) > 1 or not choice.is_cpu or torch.compiler.is_compiling():
            return super()._operations(drawn, spec)
        return self._members()[place := int(choice)]._program(draws[place], spec)


class MaybeColorJitter(ColorJitter):
    """`ColorJitter` with chance `p`."""

    p: float

    def __init__(
        self,
        brightness: Parameter = 0,
        contrast: Parameter = 0,
        saturation: Parameter = 0,
        hue: Parameter = 0,
        *,
        p: float = 1.0,
    ) -> None:
        DrawnStage.__init__(
            self, brightness=brightness, contrast=contrast, saturation=saturation, hue=hue, p=p
        )

    def _configure(self) -> None:
        super()._configure()
        self._parameter_distributions += (coin(self._named("p"), self.p),)

    def _operations(self, drawn: tuple[Tensor, ...], spec: Spec) -> Program:
        jitter: Any = super()._operations(drawn[:-1], spec)[0]
        jitter.table = jitter.table._replace(codes=jitter.table.codes * drawn[-1].long()[:, None])
        return [jitter]
