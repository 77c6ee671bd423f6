"""What `generator=` may be, and the generator that it stands for in this rank, worker and epoch."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from .._core.checks import integer
from .._core.errors import InvalidArgumentError
from .workers import Followed, is_inherited, is_worker, keep_in_step


class RandomStream(Followed):
    """A seed for `generator=` that gives every rank, `DataLoader` worker and epoch its own draws.

    After `set_epoch` they depend on the seed, the epoch, the rank and the loader's settings alone,
    so a resumed run repeats the original. Without it, a worker's draws depend on the seed that the
    `DataLoader` gave that worker.

    >>> images, stream = torch.rand(4, 1, 8, 8), ea.RandomStream(0)
    >>> stream.set_epoch(3)
    >>> first = ea.Rotate(15)(images, generator=stream)
    >>> stream.set_epoch(3)
    >>> torch.equal(first, ea.Rotate(15)(images, generator=stream))
    True
    """

    epoch: int | None = None
    _pass: object = None

    def __init__(self, seed: int) -> None:
        self.seed = integer("seed", seed, 0)
        self._rank = _rank_or(0)
        self._generators: dict[tuple[int, int, str], torch.Generator] = {}
        self._enrol()

    def set_epoch(self, epoch: int) -> None:
        """Begin that epoch's draws. Call it before the loader is iterated, as for a sampler."""
        self.epoch, self._generators = integer("epoch", epoch, 0), {}
        self._announce("epoch", self.epoch)

    def state_dict(self) -> dict[str, Any]:
        """Where its draws in this process have got to. `torch.load` reads it with
        `weights_only`."""
        states = [[*key, each.get_state()] for key, each in self._generators.items()]
        return {"seed": self.seed, "epoch": self.epoch, "generators": states}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        try:
            seed, epoch = integer("seed", state["seed"], 0), state["epoch"]
            generators = {tuple(key): _restored(key[2], it) for *key, it in state["generators"]}
        except (KeyError, TypeError, RuntimeError) as error:
            raise InvalidArgumentError(
                f"state is not the result of RandomStream.state_dict() on such devices ({error})."
            ) from None
        self.seed, self.epoch, self._generators = seed, epoch, generators
        self._announce("seed", seed)
        self._announce("epoch", epoch)

    def _generator(self, device: torch.device) -> torch.Generator:
        # A spawned worker has no process group: it keeps the rank that its parent last saw.
        self._rank, place = _rank_or(self._rank), 0
        if (worker := torch.utils.data.get_worker_info()) is not None:
            this_pass = keep_in_step()
            if self.epoch is not None and this_pass is not self._pass:
                self._pass, self._generators = this_pass, {}
            place = 1 + (worker.seed if self.epoch is None else worker.id)
        key = (self._rank, place, str(device))
        if key not in self._generators:
            spawn_key = key[:2] if self.epoch is None else (*key[:2], self.epoch, 0)
            entropy = np.random.SeedSequence(self.seed, spawn_key=spawn_key)
            seed = int(entropy.generate_state(1, np.uint64)[0])
            self._generators[key] = torch.Generator(device).manual_seed(seed)
        return self._generators[key]

    def __getstate__(self) -> dict[str, Any]:
        states = {key: each.get_state().numpy() for key, each in self._generators.items()}
        state = {"seed": self.seed, "epoch": self.epoch, "_rank": _rank_or(self._rank)}
        return state | {"_generators": states} | self._for_a_child()

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        saved = state["_generators"].items()
        self._generators = {key: _restored(key[2], torch.from_numpy(each)) for key, each in saved}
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
    if is_worker() and is_inherited(given):  # every worker began with a copy of the same state
        worker: Any = torch.utils.data.get_worker_info()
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


def _restored(device: str, state: torch.Tensor) -> torch.Generator:
    return torch.Generator(device).set_state(state.cpu())
