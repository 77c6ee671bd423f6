"""The errors that the moments state, beside those that brute force finds, for random pipelines."""

import sys
import warnings

import torch
from harness import ROOT, publish, table, target

sys.path.insert(0, str(ROOT / "tests"))
from support.brute_force import ROUTES, Outcome, compare

PIPELINES, DRAWS = 500, 2**16
TITLES = ("`moments`", "`moments`, with the engines for large images", "`pooled_moments`")


def row(title: str, outcomes: list[Outcome]) -> list[str]:
    worst = torch.stack([each.ratios.max() for each in outcomes])
    inexact = [each for each in outcomes if each.stated.any()]
    # Brute force could have shown three times the stated error, in one of the three figures.
    telling = [each for each in inexact if (4 * each.own.amax(0) < 3 * each.stated).any()]
    slack = torch.stack([(each.gap.amax(0) / each.stated)[2] for each in telling])
    counts = len(outcomes), len(outcomes) - len(inexact), len(telling), int((worst > 3).sum())
    return [title, *map(str, counts), f"{slack.median():.2f}", f"{worst.max():.1f}"]


def report(outcomes: list[Outcome]) -> None:
    for outcome in outcomes:
        if outcome.ratios.max() > 3:
            print(outcome)
    by_route = ([each for each in outcomes if each.route == route] for route in ROUTES)
    header = ["Call", "Pipelines", "Exact", "Resolved", "Past three times", "Median", "Worst"]
    rows = [*map(row, TITLES, by_route), row("All", outcomes)]
    publish("stated", table(header, rows))
    worst = torch.stack([each.ratios.max() for each in outcomes])
    target(
        "The share within three times the stated error",
        float((worst <= 3).double().mean()),
        0.99,
        0.99,
    )
    target("Ten over the worst ratio", 10 / float(worst.max()))


def main() -> None:
    with warnings.catch_warnings(action="ignore"):
        report([compare(seed, DRAWS) for seed in range(PIPELINES)])


if __name__ == "__main__":
    main()
