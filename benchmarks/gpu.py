"""Sampling on a GPU beside the peers. Times include drawing and labels."""

import statistics
from collections.abc import Callable
from functools import partial
from typing import Any

import kornia.augmentation as kornia
import peers
import torch
from harness import Timing, machine, publish, race, table, target
from sampling import NORMALISE, RECIPE, batch
from torch import Tensor
from torchvision.transforms import v2
from view_recipes import VIEWS, our_views

import exactaug as ea

COUNT = 256
LINEAR = v2.InterpolationMode.BILINEAR
JITTER = (0.2, 0.2, 0.2, 0.1)
OURS, GRAPH = "exactaug", "In a CUDA graph"
ONE_DRAW, EACH = "torchvision, one draw", "torchvision, each image"
STAGES = {
    "HorizontalFlip(1)": (v2.RandomHorizontalFlip(1), kornia.RandomHorizontalFlip(p=1)),
    "Crop(224)": (v2.RandomCrop(224), kornia.RandomCrop((224, 224), cropping_mode="resample")),
    "ResizedCrop(224)": (
        v2.RandomResizedCrop(224),
        kornia.RandomResizedCrop((224, 224), cropping_mode="resample"),
    ),
    "Rotate(15)": (v2.RandomRotation(15, LINEAR), kornia.RandomRotation(15, p=1)),
    "Perspective(0.2, 1)": (v2.RandomPerspective(0.2, 1), kornia.RandomPerspective(0.2, p=1)),
    "Elastic(50, 5)": (v2.ElasticTransform(50, 5), kornia.RandomElasticTransform((41, 41), p=1)),
    f"ColorJitter{JITTER}": (v2.ColorJitter(*JITTER), kornia.ColorJitter(*JITTER)),
    "Grayscale(1)": (v2.RandomGrayscale(1), kornia.RandomGrayscale(p=1)),
    "Equalize(1)": (v2.RandomEqualize(1), kornia.RandomEqualize(p=1)),
    "Solarize(0.5)": (v2.RandomSolarize(0.5, 1), kornia.RandomSolarize(p=1)),
    "CLAHE((1, 4))": (None, kornia.RandomClahe((1, 4), p=1)),
    "GaussianBlur((0.5, 2))": (v2.GaussianBlur(13), kornia.RandomGaussianBlur(13, (0.5, 2), p=1)),
    "MotionBlur((3, 7))": (None, kornia.RandomMotionBlur((3, 7), 90, 0, p=1)),
    "MedianBlur(3)": (None, kornia.RandomMedianBlur(p=1)),
    "Sharpness((1, 4))": (v2.RandomAdjustSharpness(2, 1), kornia.RandomSharpness(p=1)),
    "GaussianNoise(0.05)": (v2.GaussianNoise(sigma=0.05), kornia.RandomGaussianNoise(p=1)),
    "Erase(1)": (v2.RandomErasing(1), kornia.RandomErasing(p=1)),
    "RandAugment()": (v2.RandAugment(), kornia.auto.RandAugment(2, 9)),
}
Times = dict[str, Timing]


def in_a_graph(call: Callable[[], Any]) -> Callable[[], None]:
    """A replay draws afresh, and runs no Python."""
    call()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        call()
    return graph.replay


def raced(ours: Callable[[], Any], others: peers.Calls, has_graph: bool = True) -> Times:
    graph = {GRAPH: in_a_graph(ours)} if has_graph else {}
    return race({OURS: ours, **graph, **others}, rounds=5, least=0.02)


def lead(times: Times, *rivals: str) -> float:
    return min(times[name].median for name in rivals if name in times) / times[OURS].median


def as_table(title: str, found: dict[str, Times], rivals: tuple[str, ...]) -> str:
    names = list(dict.fromkeys(name for times in found.values() for name in times))
    rows = []
    for work, times in found.items():
        shown = [f"{1e3 * times[name].median:.2f}" if name in times else "" for name in names]
        has_rival = times.keys() & rivals
        rows.append([work, *shown, f"{lead(times, *rivals):.1f}×" if has_rival else ""])
    return table([f"{title}, in ms", *names, "Lead"], rows)


def on_each(transform: Callable[[Tensor], Tensor], images: Any) -> Callable[[], Tensor]:
    return lambda: torch.stack([transform(each) for each in images])


def mixing() -> str:
    found = {}
    for count, side in ((COUNT, 224), (2 * COUNT, 32)):
        images, labels = batch(count, side, torch.float32, "cuda")
        for kind in ("MixUp", "CutMix"):
            work = f"{kind}, {count}×3×{side}×{side}"
            ours = partial(getattr(ea, kind.lower()), images, labels, num_classes=peers.CLASSES)
            others = peers.mixing(kind, images, labels)
            found[work] = raced(ours, {**others, "A copy": images.clone})
            target(work, lead(found[work], *others), 1, 2)
    return as_table("Mixing floats", found, ("timm", "torchvision", "kornia"))


def stages() -> str:
    images, _ = batch(COUNT, 256, torch.float32, "cuda")
    found = {}
    for text, (torchvision, theirs) in STAGES.items():
        others = {"kornia": partial(theirs.cuda(), images)}
        if torchvision:
            others[ONE_DRAW] = partial(torchvision, images)
        if torchvision and "Elastic" not in text:  # it smooths each field on the CPU, for seconds
            others[EACH] = on_each(torchvision, images)
        name = f"`{text.partition('(')[0]}`"
        found[name] = raced(partial(ea.parse(text), images), others, "CLAHE" not in text)
    leads = [lead(times, "kornia", EACH) for times in found.values()]
    target("The stages on a GPU", statistics.geometric_mean(leads), 1, 2)
    return as_table(f"{COUNT}×3×256×256 floats", found, ("kornia", EACH))


def cropping(images: Tensor | list[Tensor], is_full: bool) -> Times:
    ours = ["ResizedCrop(224)", "HorizontalFlip()", NORMALISE]
    theirs = [
        v2.RandomResizedCrop(224),
        v2.RandomHorizontalFlip(),
        v2.ToDtype(torch.float32, scale=True),
        v2.Normalize(peers.MEAN, peers.STD, inplace=True),
    ]
    if is_full:
        ours.insert(2, "RandAugment()")
        ours.append("Erase(0.25, value='random')")
        theirs.insert(2, v2.RandAugment())
        theirs.append(v2.RandomErasing(0.25, value="random"))
    torchvision, is_batch = v2.Compose(theirs), isinstance(images, Tensor)
    others = {EACH: on_each(torchvision, images)}
    if is_batch:
        others[ONE_DRAW] = partial(torchvision, images)
    return raced(partial(ea.parse(", ".join(ours)), images), others, has_graph=is_batch)


def recipes() -> str:
    images, labels = batch(COUNT, 224, torch.uint8, "cuda")
    in_torch = peers.recipe_in_torch(images, labels, torch.bfloat16)
    others = {
        "kornia": in_torch["kornia"],
        ONE_DRAW: in_torch["torchvision"],
        "`torch.compile`": peers.compiled_pipeline(images, labels, torch.bfloat16),
    }
    ours = partial(ea.Compose(ea.parse(RECIPE), torch.bfloat16), images, labels)
    found = {"Affine, normalise and CutMix, to bfloat16": raced(ours, others)}
    images, _ = batch(COUNT, 256, torch.uint8, "cuda")
    sides = torch.randint(300, 500, (COUNT, 2)).tolist()
    listed = [torch.randint(256, (3, *each), dtype=torch.uint8, device="cuda") for each in sides]
    for given, kind in ((images, ""), (listed, ", from differing sizes")):
        found[f"ResizedCrop, flip and normalise{kind}"] = cropping(given, is_full=False)
        found[f"The same with RandAugment and erasing{kind}"] = cropping(given, is_full=True)
    for work in VIEWS:
        found[work] = raced(partial(our_views(work), images), {})
    return as_table(f"{COUNT} images of bytes", found, ("kornia", EACH, "`torch.compile`"))


def main() -> None:
    tables = []
    for part in (recipes, mixing, stages):
        tables.append(part())
        print(tables[-1], flush=True)
    publish("gpu", machine("triton", "timm", "torchvision", "kornia"), *tables)


if __name__ == "__main__":
    main()
