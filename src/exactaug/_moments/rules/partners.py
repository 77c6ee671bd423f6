"""What the chain and local moments both carry: a sample's moments, and its partners'."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from torch import Tensor

from ..._core.distributions import Real
from ..._ops.mixing import ordered_partners

ORDERED_PAIRINGS = ("roll", "flip")


class Partner(NamedTuple):
    """A kind of partner z′: its moments (None: the sample's own) and Cov(z, z′) (None: zero)."""

    moments: Any = None
    cross: Tensor | None = None


class State(NamedTuple):
    """The moments are all `Summary` or all `Local`.

    `shares` has for each pairing the weight of each kind of partner. What is missing from 1 is the
    sample's own copy, which mixing leaves as it is. Moments are linear in the partner's
    distribution, so a weight may be negative. `target_kind` is that of a `TargetReader`.
    """

    own: Any
    partners: dict[str, Partner] = {}  # noqa: RUF012 - a state is replaced, never changed
    shares: dict[str, dict[str, Real]] = {}  # noqa: RUF012
    target_kind: str | None = None

    def alone(self) -> "State":
        return self._replace(partners={})

    def mapped(
        self, moments: Callable[[Any], Any], cross: Callable[[Tensor], Tensor | None] | None = None
    ) -> "State":
        """After a step that every sample draws for itself."""
        partners = {
            kind: Partner(
                theirs and moments(theirs), None if both is None else cross and cross(both)
            )
            for kind, (theirs, both) in self.partners.items()
        }
        return self._replace(own=moments(self.own), partners=partners)


def forked(ends: Sequence[tuple[Real, State]], mixture: Callable[[Any], Any]) -> State:
    """The mixture of the states at the ends of a fork's branches, but for their cross terms."""
    first, partners = ends[0][1], {}
    for kind, (theirs, _) in first.partners.items():
        parts = ((chance, end.partners[kind].moments) for chance, end in ends)
        partners[kind] = Partner(theirs and mixture(parts))
    return first._replace(own=mixture((p, end.own) for p, end in ends), partners=partners)


class Order(NamedTuple):
    """Some `rows` of a batch of `count`, and how to find the partner that other rows make."""

    rows: Tensor
    count: int  # type: ignore[assignment]
    partner: Callable[[Tensor], Partner]


def with_partners(
    state: State,
    pairings: Iterable[str],
    population: float,
    anyone: Callable[[], Any] = lambda: None,
    *,
    twin: Tensor | None = None,
    batch_size: int | None = None,
    order: Order | None = None,
) -> State:
    """Without an `order`, the batches are shuffled, and hold `batch_size` samples or all of them.

    Another sample is then "anyone", less the chance 1/N that anyone is the sample's "twin": the
    same image under an independent draw, with which it has the covariance `twin`.
    """
    partners: dict[str, Partner] = {}
    shares: dict[str, dict[str, Real]] = {pairing: {} for pairing in pairings}
    size = batch_size or population
    for pairing, own in shares.items():
        if order and pairing in ORDERED_PAIRINGS:
            others = ordered_partners(pairing, order.count, order.rows.device)[order.rows]
            if (has_partner := others != order.rows).any():
                partners[pairing] = order.partner(others)
                # Rows that are pooled into one group all have a partner, or all lack one.
                own[pairing] = has_partner[: len(state.own.mean)]
        elif population > 1 and size > 1:
            odd = size % 2 / size if batch_size else 0
            each = (1 - {"permutation": 1 / size, "flip": odd}.get(pairing, 0)) / (population - 1)
            own.update(anyone=each * population, twin=-each)
    if any("anyone" in each for each in shares.values()):
        partners.update(anyone=Partner(anyone()), twin=Partner(None, twin))
    return state._replace(partners=partners, shares=shares)
