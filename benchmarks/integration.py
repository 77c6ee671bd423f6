"""The time and memory of moments. Each case runs in a fresh process."""

import warnings
from functools import partial

import torch
from harness import arrays, flowers, isolated, machine, publish, resident, table, target, timed
from sampling import RECIPE, batch

import exactaug as ea

CIFAR_RECIPE = "Crop(32, 4), HorizontalFlip(), Erase(), CutMix()"
SAMPLES = 256


def photograph(text: str) -> tuple[float, float, float]:
    image = flowers(224)[0][:1] / 255
    ea.parse(text)(image)
    with warnings.catch_warnings(action="ignore", category=ea.AccuracyWarning):
        found, seconds = timed(partial(ea.moments, text, image))
        error, longer = timed(lambda: found.error)
    return seconds + longer, error, timed(partial(found.eigen, 8))[1]


def sampling_for_the_same_error() -> tuple[float, float]:
    """The true error of `moments`, and the seconds that random draws would need for it. Errors are
    those of Σ·v for 8 random v, against 4,096 nodes."""
    aug, image = ea.Rotate(15), flowers(224)[0][:1] / 255
    probes = torch.randn(8, *image.shape)

    def products(**options: float) -> torch.Tensor:
        found = ea.moments(aug, image, **options)
        return torch.stack([found.covariance_product(v).flatten() for v in probes])

    def sampled() -> torch.Tensor:
        draws = aug(image.expand(SAMPLES, -1, -1, -1)).flatten(1)
        draws -= draws.mean(0)
        return (probes.flatten(1) @ draws.T) @ draws / (SAMPLES - 1)

    with warnings.catch_warnings(action="ignore", category=ea.AccuracyWarning):
        truth = products(rtol=1e-9)
    error = float((products() - truth).norm() / truth.norm())
    runs = [timed(sampled) for _ in range(8)]
    squared = sum(float((found - truth).norm() / truth.norm()) ** 2 for found, _ in runs) / len(
        runs
    )
    return error, min(seconds for _, seconds in runs) * squared / error**2


def pooled_cifar() -> tuple[bool, float]:
    found, seconds = timed(partial(ea.pooled_moments, CIFAR_RECIPE, *arrays("cifar10_subset")))
    return found.exact, seconds


def growth(work: str, count: int) -> tuple[float, float]:
    """Seconds, and the resident GB before the call."""
    if work == "Sampling the fused pipeline":
        call, inputs = ea.parse(RECIPE), batch(count, 224, torch.uint8)
    else:
        images = arrays("cifar10_subset")[0]
        inputs = (images[torch.arange(count) % len(images)],)
        call = partial(ea.moments if work == "moments" else ea.pooled_moments, "Rotate(15)")
    call(*(each[:2] for each in inputs))
    before = resident(restart_peak=True)
    return timed(partial(call, *inputs))[1], before


def main() -> None:
    (seconds, stated, eigen), peak = isolated(photograph, "Rotate(15)")
    (error, needed), _ = isolated(sampling_for_the_same_error)
    target("2 GB over one photograph's peak", 2 / peak)
    target("Sampling over integrating", needed / seconds, 100, 100)
    rows = [
        [
            "One photograph, `Rotate(15)`",
            f"{seconds:.1f} s",
            f"{eigen:.1f} s",
            f"{stated:.0e}",
            f"{peak:.1f} GB",
        ]
    ]
    ratio = float(f"{needed / seconds:.1g}")
    note = (
        f"The true error under `Rotate(15)` is {error:.0e}. Random draws would reach it in "
        f"{needed / 3600:,.0f} hours, about {ratio:,.0f} times as long; that is extrapolated by "
        f"1/√n from {SAMPLES} draws."
    )
    (exact, seconds), peak = isolated(pooled_cifar)
    target("60 s and 4 GB over the exact pooled moments", exact * min(60 / seconds, 4 / peak))
    rows.append(
        [
            f"2,000 CIFAR-10 images pooled, `{CIFAR_RECIPE}`",
            f"{seconds:.1f} s",
            "",
            "exact" if exact else "inexact",
            f"{peak:.1f} GB",
        ]
    )
    cases = table(["Work", "Moments", "`eigen(8)`", "Stated error", "Peak memory"], rows)

    rows = []
    for work, usual in (
        ("Sampling the fused pipeline", 128),
        ("moments", 64),
        ("pooled_moments", 2000),
    ):
        runs = [isolated(growth, work, count) for count in (usual, 10 * usual)]
        shown = [f"{seconds:.2f} s, +{peak - before:.2f} GB" for (seconds, before), peak in runs]
        name = work if " " in work else f"`{work}` of `Rotate(15)`, 3×32×32"
        rows.append([name, f"{usual:,}", *shown])
    scaling = table(["Work", "Usual batch", "At that size", "At ten times it"], rows)
    publish("moments", machine(), cases, note, scaling)


if __name__ == "__main__":
    main()
