"""Sampling on a GPU beside the peers. Times include drawing and labels."""

from functools import partial

import peers
import torch
from harness import machine, publish, race, table, verdict
from sampling import RECIPE, batch
from torch import Tensor
from torchvision.transforms import v2
from view_recipes import VIEWS, our_views

import exactaug as ea


def cropping(images: Tensor, is_full: bool) -> peers.Calls:
    """Given a batch, torchvision draws once for all of it. Only its loop has our distribution."""
    ours = [ea.ResizedCrop(224), ea.HorizontalFlip(), ea.Normalize(peers.MEAN, peers.STD)]
    theirs = [
        *(v2.RandomResizedCrop(224), v2.RandomHorizontalFlip()),
        v2.ToDtype(torch.float32, scale=True),
        v2.Normalize(peers.MEAN, peers.STD, inplace=True),
    ]
    if is_full:
        ours = [*ours[:2], ea.RandAugment(), *ours[2:], ea.Erase(0.25, value="random")]
        theirs = [
            *theirs[:2],
            v2.RandAugment(),
            *theirs[2:],
            v2.RandomErasing(0.25, value="random"),
        ]
    torchvision = v2.Compose(theirs)
    return {
        "exactaug": partial(ea.Compose(ours, torch.float32), images),
        "torchvision, one draw": partial(torchvision, images),
        "torchvision, each image": lambda: torch.stack([torchvision(each) for each in images]),
    }


def main(device: str = "cuda", scale: int = 1) -> None:
    """`device="cpu"` with a `scale` that divides the batches tries this script without a GPU."""
    rows = []

    def note(work: str, calls: peers.Calls, *targets: tuple[str, tuple[str, ...], float]) -> None:
        times = race(calls, least=0.05)
        ours = times["exactaug"].median
        for kind, rivals, wanted in targets:
            ratio = min(times[name].median for name in rivals) / ours
            against = " or ".join(rivals)
            print(
                f"{work}: {ratio:.2f}× {against}, {kind} {wanted:.2g}× {verdict(ratio >= wanted)}"
            )
        shown = [
            f"{name} {1e6 * t.median:,.0f} ± {1e6 * t.spread:,.0f}" for name, t in times.items()
        ]
        ratios = [
            f"{t.median / ours:.2f}× {name}" for name, t in times.items() if name != "exactaug"
        ]
        rows.append([work, "<br>".join(shown), "<br>".join(ratios)])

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
        "compiled": peers.compiled_pipeline(images, labels, torch.bfloat16),
        **peers.recipe_in_torch(images, labels, torch.bfloat16),
        "cast": images.bfloat16,
    }
    targets = [
        ("must", ("compiled",), 2),
        ("must", ("torchvision",), 8),
        ("aim", ("cast",), 1 / 1.5),
    ]
    note(f"The fused pipeline to bfloat16, {len(images)}×3×224×224", calls, *targets)

    images, _ = batch(256 // scale, 256, torch.uint8, device)
    for work, is_full in (("", False), (" with RandAugment and erasing", True)):
        note(
            f"ResizedCrop, flip and normalise{work}, {len(images)}×3×256×256 to 224",
            cropping(images, is_full),
        )
    for work in VIEWS:
        views = our_views(work)
        note(f"{work}, {len(images)}×3×256×256", {"exactaug": partial(views, images)})
    figures = table(["Work", "Microseconds", "Our speed"], rows)
    if device == "cpu":
        print(figures)
    else:
        publish("benchmarks.md", "gpu", machine("triton", "timm", "torchvision", "kornia"), figures)


if __name__ == "__main__":
    main()
