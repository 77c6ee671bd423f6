"""Do the figures of `exactaug fit` and `tune` hold? Small data sets whose truth fresh samples tell.

Pass a number to try other seeds than the published ones, and after it the places of some kinds.
Nothing is written then.
"""

import sys
import tempfile
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from harness import machine, publish, table, verdict

import exactaug as ea
from exactaug._cli.study import compared, tuned, tuning_as_json
from exactaug._data.dataset import Request
from exactaug._data.loading import load
from exactaug._linear.comparison import best

SIDE, FRESH, SHOTS, SETS_OF_A_KIND = 6, 4000, 3, 72
SIZES = (2, 3, 5, 10, 20, 50)
POLICIES = ("HorizontalFlip()", "VerticalFlip()", "Translate(1)", "Rotate90()")
SPACE = "HorizontalFlip(), VerticalFlip(), GaussianNoise(0.025)"


class Kind(NamedTuple):
    """Each subject has `shots` samples, which differ by `jitter` of the spread between subjects.
    Only replicates `are_named` as groups; copies must be found."""

    name: str
    has_signal: bool = True
    shots: int = 1
    jitter: float = 0
    are_named: bool = False
    shares: tuple[int, ...] | None = None
    policies: int = 1
    tunes: bool = False
    is_regression: bool = False


KINDS = (
    Kind("Noise", has_signal=False),
    Kind("Signal"),
    Kind("Exact copies", shots=SHOTS),
    Kind("Near copies of noise", has_signal=False, shots=SHOTS, jitter=0.05),
    Kind("Replicates, with groups", shots=SHOTS, jitter=0.6, are_named=True),
    Kind("Unequal classes", shares=(5, 2, 1)),
    Kind("Best of five, on noise", has_signal=False, policies=4),
    Kind("Best of five", policies=4),
    Kind("Amounts", is_regression=True),
    Kind("Amounts, best of five", is_regression=True, policies=4),
    Kind("`tune` on near copies of noise", has_signal=False, shots=SHOTS, jitter=0.05, tunes=True),
    Kind("`tune`", tunes=True),
    Kind("`tune` on replicates", shots=SHOTS, jitter=0.6, are_named=True, tunes=True),
)


class Outcome(NamedTuple):
    """Optimism and width are in points of accuracy, or in percent of the true RMSE."""

    holds: bool
    optimism: float
    width: float


def outcome(kind: Kind, size: int, random: np.random.Generator, file: Path) -> Outcome | None:
    shares = np.array(kind.shares or [1] * random.choice([2, 3, 5]))
    patterns = random.normal(size=(len(shares), SIDE, SIDE))
    patterns = (patterns + patterns[..., ::-1]) * random.uniform(0.1, 0.4) * kind.has_signal

    def drawn(each: int, shots: int) -> tuple[np.ndarray, np.ndarray]:
        labels = np.repeat(np.arange(len(shares)), shares * each)
        means, targets = patterns[labels], labels
        if kind.is_regression:
            targets = random.normal(size=len(labels))
            means = targets[:, None, None] * patterns[0]
        subjects = (means + random.normal(size=means.shape)).repeat(shots, 0)
        images = subjects + kind.jitter * random.normal(size=subjects.shape)
        return images / 20 + 0.5, targets.repeat(shots)

    images, targets = drawn(size, kind.shots)
    np.savez(file, x=images, y=targets)
    dataset = load(file, Request(needs_labels=True))
    if kind.are_named:
        dataset.train.groups = torch.arange(len(images)) // kind.shots
    if kind.tunes:
        if len(images) < 6:
            return None
        found, study = tuned(dataset, space=SPACE, features="pixels", progress=lambda *_: None)
        model, figures = found.model, tuning_as_json(found, study)
    else:
        pipelines = {text: ea.parse(text) for text in POLICIES[: kind.policies]}
        study = compared(dataset, pipelines, None, 16, lambda *_: None)
        chosen = best(study.trials) if kind.policies > 1 else study.trials[-1]
        model, figures = chosen.model, study.as_json(chosen)

    prefix = "test" if "test_interval" in figures else "cv"
    if figures[f"{prefix}_interval"] is None:
        return None
    low, high = figures[f"{prefix}_interval"]
    images, targets = map(torch.from_numpy, drawn(FRESH // shares.sum(), 1))
    if kind.is_regression:
        truth = float((model.predict(images[:, None])[:, 0] - targets).square().mean().sqrt())
        optimism, width = 1 - figures[f"{prefix}_rmse"] / truth, (high - low) / truth
    else:
        truth = float((model.predict_proba(images[:, None]).argmax(1) == targets).double().mean())
        optimism, width = figures[f"{prefix}_accuracy"] - truth, high - low
    return Outcome(low <= truth <= high, 100 * optimism, 100 * width)


def row(name: str, outcomes: list[Outcome | None]) -> tuple[list[str], float, float, float]:
    holds, optimism, width = np.array([each for each in outcomes if each]).T
    error = optimism.std(ddof=1) / len(optimism) ** 0.5
    cells = [name, f"{len(holds)} of {len(outcomes)}", f"{100 * holds.mean():.0f}%"]
    cells += [f"{optimism.mean():+.1f} ± {error:.1f}".replace("-", "−"), f"{np.median(width):.0f}"]
    return cells, holds.mean(), optimism.mean(), error


def main(seed: int = 0, *places: int) -> None:
    warnings.simplefilter("ignore")
    found: dict[str, list[Outcome | None]] = {}
    with tempfile.TemporaryDirectory() as folder:
        for place, kind in [(at, KINDS[at]) for at in places or range(len(KINDS))]:
            found[kind.name] = [
                outcome(
                    kind,
                    SIZES[number % len(SIZES)],
                    np.random.default_rng([seed, place, number]),
                    Path(folder, "data.npz"),
                )
                for number in range(SETS_OF_A_KIND)
            ]
            print(*row(kind.name, found[kind.name])[0], sep=" | ", flush=True)
    everything = [each for own in found.values() for each in own]
    kinds = [row(name, own) for name, own in found.items()]
    sizes = [row(f"All, {n} a class", everything[at :: len(SIZES)]) for at, n in enumerate(SIZES)]
    cells, coverage, optimism, _ = row("**All**", everything)
    header = ["Data", "Sets with a figure", "Interval holds the truth", "Optimism", "Median width"]
    text = table(header, [*(each[0] for each in kinds + sizes), cells])
    if seed:
        print(text)
    else:
        publish("benchmarks.md", "honesty", text, machine("scipy"))
    worst = max(mean / error for *_, mean, error in kinds)
    print(f"TARGET coverage {coverage:.1%}, at least 92%: {verdict(coverage >= 0.92)}")
    print(f"TARGET optimism {optimism:+.2f}, under a point: {verdict(optimism < 1)}")
    print(f"TARGET worst kind {worst:+.1f} standard errors, at most 2: {verdict(worst <= 2)}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
