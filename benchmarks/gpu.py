"""Sampling on a GPU beside the peers. Times include drawing and labels."""

from functools import partial

import peers
import torch
from harness import machine, publish, race, table, verdict
from sampling import RECIPE, batch

import exactaug as ea


def main(device: str = "cuda", scale: int = 1) -> None:
    """`device="cpu"` with a `scale` that divides the batches tries this script without a GPU."""
    rows = []

    def note(work: str, calls: peers.Calls, *targets: tuple[str, tuple[str, ...], float]) -> None:
        times = race(calls, least=0.05)
        ours, outcomes = times["exactaug"].median, []
        for kind, rivals, wanted in targets:
            ratio = min(times[name].median for name in rivals) / ours
            against = " or ".join(rivals)
            outcomes.append(
                f"{ratio:.2f}× {against}: {kind} {wanted:.2g}× {verdict(ratio >= wanted)}"
            )
        shown = [
            f"{name} {1e6 * t.median:,.0f} ± {1e6 * t.spread:,.0f}" for name, t in times.items()
        ]
        rows.append([work, "<br>".join(shown), "<br>".join(outcomes)])

    large = [
        ("must", ("copy",), 1 / 1.25),
        ("must", ("torchvision",), 3),
        ("aim", ("copy",), 1 / 1.1),
    ]
    small = [("must", ("timm", "torchvision"), 1), ("aim", ("timm", "torchvision"), 2)]
    for count, side, targets in ((256, 224, large), (512, 32, small)):
        images, labels = batch(count // scale, side, torch.float32, device)
        for kind in ("MixUp", "CutMix"):
            ours = partial(getattr(ea, kind.lower()), images, labels, num_classes=peers.CLASSES)
            calls = {"exactaug": ours, **peers.mixing(kind, images, labels), "copy": images.clone}
            note(f"{kind}, {len(images)}×3×{side}×{side}", calls, *targets)

    images, labels = batch(256 // scale, 224, torch.uint8, device)
    calls = {
        "exactaug": partial(ea.Compose(ea.parse(RECIPE), torch.bfloat16), images, labels),
        "compiled": peers.compiled_recipe(images, labels, torch.bfloat16),
        **peers.recipe_in_torch(images, labels, torch.bfloat16),
        "cast": images.bfloat16,
    }
    targets = [
        ("must", ("compiled",), 2),
        ("must", ("torchvision",), 8),
        ("aim", ("cast",), 1 / 1.5),
    ]
    note(f"The recipe to bfloat16, {len(images)}×3×224×224", calls, *targets)
    figures = table(["Work", "Microseconds", "Our speed"], rows)
    if device == "cpu":
        print(figures)
    else:
        publish(
            "performance.md", "gpu", machine("triton", "timm", "torchvision", "kornia"), figures
        )


if __name__ == "__main__":
    main()
