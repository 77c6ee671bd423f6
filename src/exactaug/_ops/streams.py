"""What `generator=` may be, and the generator that it stands for in this rank, worker and epoch."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import get_worker_info

from .._core.checks import integer
from .._core.errors import InvalidArgumentError
from .workers import Followed, current_pass, is_inherited, keep_in_step

_Key = tuple[int, int, str]  # the rank, 1 + the worker's id or 0 outside a worker, and the device
# A saved state becomes a generator when it is first used, since this machine may lack its device.
_GeneratorOrState = torch.Generator | Tensor


class RandomStream(Followed):
    """A seed for `generator=` that gives every rank, `DataLoader` worker and epoch its own draws.

    After `set_epoch` they depend on the seed, the epoch, the rank and the loader's settings alone,
    so a resumed run repeats the original. Without it, a worker's draws depend on the seed that the
    `DataLoader` gave that worker.

    Args:
        seed: A whole number from 0 up. All ranks may pass the same one.

    >>> images, stream = torch.rand(4, 1, 8, 8), ea.RandomStream(0)
    >>> stream.set_epoch(3)
    >>> first = ea.Rotate(15)(images, generator=stream)
    >>> stream.set_epoch(3)
    >>> torch.equal(first, ea.Rotate(15)(images, generator=stream))
    True
    """

    epoch: int | None = None
    _pass: int | None = None
    """The worker's pass that the generators belong to. With None they belong to the next seen."""

    def __init__(self, seed: int) -> None:
        self.seed = integer("seed", seed, 0)
        self._rank = _rank_or(0)
        self._generators: dict[_Key, _GeneratorOrState] = {}
        self._enrol()

    def set_epoch(self, epoch: int) -> None:
        """Begin that epoch's draws. Call it before the loader is iterated, as for a sampler.

        Args:
            epoch: The epoch's number, from 0 up.
        """
        epoch = integer("epoch", epoch, 0)
        keep_in_step(self)  # so that nothing that a parent sent earlier overrules this
        self._move_to(self.seed, epoch, {})

    def state_dict(self) -> dict[str, Any]:
        """Where its draws have got to in this process, which may be a worker. `torch.load` reads
        the result with `weights_only`."""
        self._follow_loader()
        states = [[*key, _state_of(each)] for key, each in self._generators.items()]
        return {"seed": self.seed, "epoch": self.epoch, "generators": states}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on from where `state_dict` was called, in the same rank and worker.

        Args:
            state: What `state_dict` returned.
        """
        try:
            seed = integer("seed", state["seed"], 0)
            epoch = state["epoch"]
            generators = {}
            for rank, place, device, saved in state["generators"]:
                generators[rank, place, device] = _loaded(device, saved)
        except (AttributeError, KeyError, TypeError, ValueError, RuntimeError) as error:
            raise InvalidArgumentError(
                f"state is not the result of RandomStream.state_dict() ({error})."
            ) from None
        keep_in_step(self)  # so that nothing that a parent sent earlier overrules this
        self._move_to(seed, epoch, generators)

    def _move_to(
        self, seed: int, epoch: int | None, generators: dict[_Key, _GeneratorOrState]
    ) -> None:
        self.seed = seed
        self.epoch = epoch
        self._generators = generators
        self._pass = None
        self._announce("seed and epoch", (seed, epoch))

    def _catch_up(self) -> None:
        for seed, epoch in self._news().values():
            # To start the present epoch again in the middle of a pass would repeat its draws.
            if (seed, epoch) != (self.seed, self.epoch):
                self._move_to(seed, epoch, {})
        self._mark_caught_up()

    def _follow_loader(self) -> None:
        """A worker takes its parent's epoch, and begins that epoch's draws with each pass."""
        if get_worker_info() is None:
            return
        keep_in_step(self)
        if self.epoch is not None:
            this_pass = current_pass()
            if self._pass not in (None, this_pass):
                self._generators = {}
            self._pass = this_pass

    def _generator(self, device: torch.device) -> torch.Generator:
        self._follow_loader()
        # A spawned worker has no process group: it keeps the rank that its parent last saw.
        self._rank = _rank_or(self._rank)
        worker = get_worker_info()
        place = 0 if worker is None else 1 + worker.id
        key = (self._rank, place, str(device))
        generator = self._generators.get(key)
        if generator is None:
            generator = torch.Generator(device).manual_seed(self._first_seed(place))
        elif isinstance(generator, Tensor):
            generator = torch.Generator(device).set_state(generator)
        self._generators[key] = generator
        return generator

    def _first_seed(self, place: int) -> int:
        worker = get_worker_info()
        spawn_key: tuple[int, ...]
        if self.epoch is not None:
            spawn_key = (self._rank, place, self.epoch, 0)
        elif worker is not None:
            spawn_key = (self._rank, 1 + worker.seed)  # which tells the epochs apart
        else:
            spawn_key = (self._rank, place)
        entropy = np.random.SeedSequence(self.seed, spawn_key=spawn_key)
        return int(entropy.generate_state(1, np.uint64)[0])

    def __getstate__(self) -> dict[str, Any]:
        states = {key: _state_of(each).numpy() for key, each in self._generators.items()}
        state = {"seed": self.seed, "epoch": self.epoch, "_rank": _rank_or(self._rank)}
        return state | {"_generators": states} | self._for_a_child()

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._generators = {
            key: torch.tensor(each, device="cpu") for key, each in state["_generators"].items()
        }
        self._enrol(state.get("_identity"))

    def __repr__(self) -> str:
        return f"RandomStream({self.seed})"


Generator = torch.Generator | RandomStream | None


def generator_of(given: Any, device: torch.device) -> torch.Generator:
    if isinstance(given, RandomStream):
        return given._generator(device)
    if not isinstance(given, torch.Generator):
        raise InvalidArgumentError(
            f"generator is {given!r}. Pass a torch.Generator or an ea.RandomStream."
        )
    worker = get_worker_info()
    if worker is not None and is_inherited(given):  # every worker began with the same state
        own = int(torch.randint(2**62, (), generator=given, device=given.device))
        given.manual_seed(hashed_seed(own, _rank_or(0), worker.seed))
    return given


def hashed_seed(*keys: int) -> int:
    """torch's CPU generator reads only a seed's low 32 bits, so all the keys are stirred in."""
    return int(np.random.SeedSequence(keys).generate_state(1, np.uint64)[0] >> np.uint64(1))


def _rank_or(last_seen: int) -> int:
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return torch.distributed.get_rank()
    return int(os.environ.get("RANK", last_seen))


def _state_of(generator: _GeneratorOrState) -> Tensor:
    return generator if isinstance(generator, Tensor) else generator.get_state()


def _loaded(device: str, state: Tensor) -> _GeneratorOrState:
    """The CPU is always there, so a state for it is checked at once."""
    state = state.cpu()
    return torch.Generator().set_state(state) if device == "cpu" else state
