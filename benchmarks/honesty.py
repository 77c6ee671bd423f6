"""Do the figures of `exactaug fit` and `tune` hold? Small data sets whose truth fresh samples tell.

Pass a number to try other seeds than the published ones, and after it the places of some kinds.
Nothing is written then.
"""

import contextlib
import sys
import tempfile
import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from harness import command, machine, publish, table, verdict

import exactaug as ea

SIDE, FRESH, SHOTS, SETS_OF_A_KIND = 6, 4000, 3, 72
PUBLISHED_SEED = 7  # the intervals were developed on lower ones
SIZES = (2, 3, 5, 10, 20, 50)
POLICIES = ("HorizontalFlip()", "VerticalFlip()", "Translate(1)", "Rotate90()")
SPACE = "HorizontalFlip(), VerticalFlip(), GaussianNoise(0.025)"


class Kind(NamedTuple):
    """Each subject has `shots` samples, which differ by `jitter` of the spread between subjects.
    Only replicates `are_named` as groups; copies must be found. The `form` names one of
    `SOURCES`."""

    name: str
    has_signal: bool = True
    shots: int = 1
    jitter: float = 0
    are_named: bool = False
    shares: tuple[int, ...] | None = None
    policies: int = 1
    tunes: bool = False
    is_regression: bool = False
    form: str = "noise"
    has_identifiers: bool = False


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
    Kind("Shifted, turned, flipped and dimmed copies", shots=SHOTS, form="edited"),
    Kind("Subtypes, with identifiers", form="subtypes", has_identifiers=True),
    Kind("Subtypes, by either figure", form="subtypes"),
    Kind("Short tables of scores", form="scores"),
)


class Outcome(NamedTuple):
    """Optimism and width are in points of accuracy, or in percent of the true RMSE."""

    holds: bool
    optimism: float
    width: float


Source = Callable[[np.ndarray, int], tuple[np.ndarray, np.ndarray]]
"""From each subject's class and a number of shots, to the samples (N, H, W) and their targets."""


def noisy_patterns(kind: Kind, classes: int, random: np.random.Generator) -> Source:
    patterns = random.normal(size=(classes, SIDE, SIDE))
    patterns = (patterns + patterns[..., ::-1]) * random.uniform(0.1, 0.4) * kind.has_signal

    def drawn(labels: np.ndarray, shots: int) -> tuple[np.ndarray, np.ndarray]:
        means, targets = patterns[labels], labels
        if kind.is_regression:
            targets = random.normal(size=len(labels))
            means = targets[:, None, None] * patterns[0]
        subjects = (means + random.normal(size=means.shape)).repeat(shots, 0)
        images = subjects + kind.jitter * random.normal(size=subjects.shape)
        return images / 20 + 0.5, targets.repeat(shots)

    return drawn


def edited_pictures(kind: Kind, classes: int, random: np.random.Generator) -> Source:
    """Blotches of 20×20 pixels. Every shot is an edit of its subject's picture."""
    subjects = noisy_patterns(kind, classes, random)
    edit = ea.parse(
        "Resize(28, interpolation='bicubic'), Affine(10, translate_px=1.5), HorizontalFlip(), "
        "CenterCrop(20), Brightness(0.02)"
    )

    def drawn(labels: np.ndarray, shots: int) -> tuple[np.ndarray, np.ndarray]:
        images, targets = subjects(labels, shots)
        generator = torch.Generator().manual_seed(int(random.integers(2**31)))
        return edit(torch.tensor(images)[:, None], generator=generator)[:, 0].numpy(), targets

    return drawn


def subtypes(kind: Kind, classes: int, random: np.random.Generator) -> Source:
    """Each class has four tight clusters of spectra, and every sample is another specimen."""
    centres = random.normal(size=(classes, 4, 1, 70))

    def drawn(labels: np.ndarray, shots: int) -> tuple[np.ndarray, np.ndarray]:
        rows = centres[labels, random.integers(4, size=len(labels))]
        return rows + random.normal(0, 0.1, rows.shape), labels

    return drawn


def scores(kind: Kind, classes: int, random: np.random.Generator) -> Source:
    """Four scores from 0 to 2, so that many rows are equal."""
    chances = random.uniform(0.1, 0.9, (classes, 1, 4))
    return lambda labels, shots: (random.binomial(2, chances[labels]) - 0.5, labels)


SOURCES = {
    "noise": noisy_patterns,
    "edited": edited_pictures,
    "subtypes": subtypes,
    "scores": scores,
}


def saved(kind: Kind, images: np.ndarray, targets: np.ndarray) -> list[str]:
    """The command's arguments for a file of these samples. Only a table can name its rows."""
    task = "--task", "regression" if kind.is_regression else "classification"
    if not (kind.are_named or kind.has_identifiers):
        np.savez("data.npz", x=images, y=targets)
        return ["data.npz", *task]
    rows = pd.DataFrame(images.reshape(len(images), -1)).add_prefix("v")
    subjects = [f"s{number // kind.shots}" for number in range(len(rows))]
    rows.assign(subject=subjects, label=targets).to_csv("data.csv", index=False)
    groups = ("--groups", "subject") if kind.are_named else ()
    shape = "--shape", "{}x{}".format(*images.shape[1:])
    return ["data.csv", *task, "--target", "label", "--no-standardise", *shape, *groups]


def outcome(kind: Kind, size: int, random: np.random.Generator) -> Outcome | None:
    shares = np.array(kind.shares or [1] * random.choice([2, 3, 5]))
    source = SOURCES[kind.form](kind, len(shares), random)

    def drawn(each: int, shots: int) -> tuple[np.ndarray, np.ndarray]:
        return source(np.repeat(np.arange(len(shares)), shares * each), shots)

    images, targets = drawn(size, kind.shots)
    arguments = *saved(kind, images, targets), "--features", "pixels"
    if not kind.tunes:
        policies = [word for text in POLICIES[: kind.policies] for word in ("--augment", text)]
        figures = command("fit", *arguments, *policies)
    elif len(images) >= 6:
        figures = command("tune", *arguments, "--space", SPACE)
    else:
        return None
    model = ea.LinearModel.load("model.safetensors")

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
    holds = low <= truth <= high
    if kind.form == "subtypes" and not kind.has_identifiers and figures["other_cv"] is not None:
        holds |= figures["other_cv_interval"][0] <= truth <= figures["other_cv_interval"][1]
    return Outcome(holds, 100 * optimism, 100 * width)


def row(name: str, outcomes: list[Outcome | None]) -> tuple[list[str], float, float, float]:
    holds, optimism, width = np.array([each for each in outcomes if each]).T
    error = optimism.std(ddof=1) / len(optimism) ** 0.5
    cells = [name, f"{len(holds)} of {len(outcomes)}", f"{100 * holds.mean():.0f}%"]
    cells += [f"{optimism.mean():+.1f} ± {error:.1f}".replace("-", "−"), f"{np.median(width):.0f}"]
    return cells, holds.mean(), optimism.mean(), error


def main(seed: int = PUBLISHED_SEED, *places: int) -> None:
    warnings.simplefilter("ignore")
    found: dict[str, list[Outcome | None]] = {}
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for place, kind in [(at, KINDS[at]) for at in places or range(len(KINDS))]:
            found[kind.name] = [
                outcome(
                    kind,
                    SIZES[number % len(SIZES)],
                    np.random.default_rng([seed, place, number]),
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
    if seed != PUBLISHED_SEED or places:
        print(text)
    else:
        publish("honesty", text, machine("scipy"))
    worst = max(mean / error for *_, mean, error in kinds)
    print(f"TARGET coverage {coverage:.1%}, at least 92%: {verdict(coverage >= 0.92)}")
    least = min(share for _, share, _, _ in kinds)
    print(f"TARGET least coverage of a kind {least:.1%}, at least 93%: {verdict(least >= 0.93)}")
    print(f"TARGET optimism {optimism:+.2f}, under a point: {verdict(optimism < 1)}")
    print(f"TARGET worst kind {worst:+.1f} standard errors, at most 2: {verdict(worst <= 2)}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
