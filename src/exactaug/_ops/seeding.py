"""Seeding a user's code without touching the global generator, which other threads share."""

from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode, _pop_mode, _push_mode

# Older versions of torch take no generator for these, so they fill an empty tensor, as torch does.
_FILLS = {"rand_like": "uniform_", "randn_like": "normal_", "randint_like": "random_"}


class seeded(TorchDispatchMode):
    """In this thread, torch's random operations draw as they would after `manual_seed(seed)`.
    `has_drawn` says whether there was one."""

    def __init__(self, seed: int) -> None:
        super().__init__()
        self.has_drawn = False
        self._generator = cache(lambda device: torch.Generator(device).manual_seed(seed))

    # The base class would also set flags of the whole process, which threads can leave set.
    def __enter__(self) -> None:
        _push_mode(self)

    def __exit__(self, *error: Any) -> None:
        _pop_mode()

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # which spares seconds of imports

    def __torch_dispatch__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is torch.ops.aten.native_dropout.default and args[2] is not False:
            kept = torch.empty_like(args[0]).bernoulli_(1 - args[1], generator=self._for(args, {}))
            return args[0] * kept / ((1 - args[1]) or 1), kept.bool()
        is_given = any(isinstance(each, torch.Generator) for each in (*args, *kwargs.values()))
        self.has_drawn |= is_given
        fill = _FILLS.get(func.overloadpacket.__name__)
        if fill and not is_given:
            kwargs.pop("generator", None)
            empty = torch.empty_like(args[0], **kwargs)
            return getattr(empty, fill)(*map(int, args[1:]), generator=self._for([empty], {}))
        if is_given or not _takes_generator(func):
            return func(*args, **kwargs)
        return func.overloadpacket(*args, **{**kwargs, "generator": self._for(args, kwargs)})

    def _for(self, args: Any, kwargs: Any) -> torch.Generator:
        self.has_drawn = True
        devices = (each.device for each in args if isinstance(each, Tensor))
        device = kwargs.get("device") or next(devices, torch.device("cpu"))
        return self._generator(torch.empty(0, device=device).device)


@cache
def _takes_generator(func: Any) -> bool:
    packet = func.overloadpacket
    return torch.Tag.nondeterministic_seeded in func.tags and any(
        "Generator" in str(getattr(packet, name)._schema) for name in packet.overloads()
    )
