"""Checks on plain arguments. Each returns Python numbers, so that a `repr` can be parsed."""

import math
from collections.abc import Callable, Sequence
from enum import Enum
from numbers import Integral, Real
from typing import Any

from torch import Tensor

from .errors import InvalidArgumentError


def is_number(value: Any) -> bool:
    return isinstance(value, (int, float, Real)) and not isinstance(value, bool)


def is_integer(value: Any) -> bool:
    return isinstance(value, (int, Integral)) and not isinstance(value, bool)


def plain(value: Any) -> Any:
    """NumPy and torch values as Python numbers, and sequences as tuples. What is learnt stays.

    An enumeration of words, such as torchvision's `InterpolationMode`, gives its word."""
    if type(value) in (int, float, bool, str) or is_learnt(value):
        return value
    if isinstance(value, Enum) and isinstance(value.value, str):
        return value.value.removesuffix("-exact")  # which "nearest" is here
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Sequence) and not isinstance(value, (str, bytes)):
        return tuple(plain(item) for item in value)
    return value


def is_learnt(value: Any) -> bool:
    return isinstance(value, Tensor) and value.requires_grad


def current(value: Any) -> Any:
    """As `plain`, with each tensor's present value in its place."""
    if isinstance(value, Tensor):
        return plain(value.detach().squeeze())
    return tuple(map(current, value)) if isinstance(value, tuple) else value


def learnable(check: Callable[..., Any], name: str, value: Any, *limits: float) -> Any:
    """`check` of a value that may be learnt, and is then kept as it is."""
    value = plain(value)
    checked = check(name, current(value), *limits)
    items = value if isinstance(value, tuple) else (value,)
    return value if any(map(is_learnt, items)) else checked


def number(name: str, value: Any, low: float = -math.inf, high: float = math.inf) -> float:
    if is_learnt(value := plain(value)):
        raise InvalidArgumentError(f"{name} can take no gradient. Pass a plain number.")
    if not is_number(value) or not -1e300 < value < 1e300:
        raise InvalidArgumentError(f"{name} is {value!r}. Pass a finite number.")
    if not low <= value <= high:
        wanted = f"of at least {low}" if high == math.inf else f"from {low} to {high}"
        raise InvalidArgumentError(f"{name} is {value!r}. Pass a number {wanted}.")
    return value


def positive(name: str, value: Any) -> float:
    value = number(name, value)
    if value <= 0:
        raise InvalidArgumentError(f"{name} is {value!r}. Pass a number above 0.")
    return value


def probability(name: str, value: Any) -> float:
    return number(name, value, 0, 1)


def integer(name: str, value: Any, low: float = -math.inf, high: float = math.inf) -> int:
    value = plain(value)
    if not is_integer(value) or not low <= value <= high:
        wanted = f" of at least {low}" if high == math.inf else f" from {low} to {high}"
        raise InvalidArgumentError(
            f"{name} is {value!r}. Pass a whole number{wanted if low > -math.inf else ''}."
        )
    return value


def flag(name: str, value: Any) -> bool:
    if plain(value) not in (True, False):
        raise InvalidArgumentError(f"{name} is {value!r}. Pass True or False.")
    return bool(value)


def numbers(name: str, values: Any) -> tuple[float, ...]:
    """One number or several, as a tuple."""
    values = plain(values)
    if values == ():
        raise InvalidArgumentError(f"{name} is empty. Pass at least one number.")
    items = values if isinstance(values, tuple) else (values,)
    return tuple(number(name, item) for item in items)


def interval(name: str, value: Any) -> tuple[float, float]:
    value = plain(value)
    if not isinstance(value, tuple) or len(value) != 2:
        raise InvalidArgumentError(f"{name} is {value!r}. Pass a pair (low, high).")
    low, high = numbers(name, value)
    if low > high:
        raise InvalidArgumentError(
            f"{name} is the reversed range ({low}, {high}). Pass the low end first."
        )
    return low, high


def chances(name: str, weights: Any, count: int) -> tuple[float, ...]:
    """Weights scaled to add up to 1; equal ones if none are given."""
    if weights is None:
        return (1 / count,) * count
    values = numbers(name, weights)
    if len(values) != count or min(values) < 0 or sum(values) <= 0:
        raise InvalidArgumentError(
            f"{name} is {values}. Pass {count} weights of at least 0, not all of them 0."
        )
    total = sum(values)
    return tuple(value / total for value in values)


def option(name: str, value: Any, allowed: Sequence[str]) -> str:
    if not isinstance(value, str) or value not in allowed:
        raise InvalidArgumentError(f"{name} is {value!r}. Pass one of {', '.join(allowed)}.")
    return value
