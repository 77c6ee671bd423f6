"""Try each cell of the feature table in docs/benchmarks.md."""

import warnings
from collections.abc import Callable
from importlib import metadata
from typing import Any

import kornia.augmentation as kornia
import torch
from harness import publish, table
from timm.data import Mixup
from torch import Tensor
from torchvision import tv_tensors
from torchvision.transforms import v2

import exactaug as ea

LIBRARIES = ("exactaug", "timm", "torchvision", "kornia")
COUNT = 16
LABELS = torch.arange(COUNT)


def mixer(library: str, kind: str, multi_label: bool = False) -> Any:
    """Each library's best setting for drawing per sample."""
    if library == "timm":
        options = {"mode": "elem", "label_smoothing": 0, "multi_label": multi_label}
        return Mixup(kind == "MixUp", kind == "CutMix", num_classes=COUNT, **options)
    if library == "kornia":
        return getattr(kornia, f"Random{kind}V2")(p=1.0, data_keys=["input", "class"])
    return getattr(ea if library == "exactaug" else v2, kind)(num_classes=COUNT)


def numbered(*shape: int) -> Tensor:
    return LABELS.float().reshape(-1, *[1] * len(shape)).repeat(1, *shape)


def mixed(
    library: str, kind: str, images: Tensor, labels: Tensor = LABELS
) -> tuple[Tensor, Tensor]:
    return mixer(library, kind, labels.ndim == 2)(images, labels[: len(images)])


def per_sample_boxes(library: str) -> bool:
    changed = mixed(library, "CutMix", numbered(1, 32, 32))[0] != numbered(1, 32, 32)
    return len(changed.unique(dim=0)) > 2


def bytes_stay_bytes(library: str) -> bool:
    return mixed(library, "MixUp", numbered(1, 4, 4).byte())[0].dtype == torch.uint8


def keeps_layout(library: str) -> bool:
    images = numbered(3, 8, 8).contiguous(memory_format=torch.channels_last)
    return all(mixed(library, kind, images)[0].stride(1) == 1 for kind in ("MixUp", "CutMix"))


def labels_follow(images: Tensor, dense: Tensor) -> bool:
    return torch.allclose(images.flatten(1).mean(1), dense @ LABELS.float(), atol=1e-3)


def cuts_signals(library: str) -> bool:
    ours = ea.CutMix(num_classes=COUNT, spatial_dims=1)
    mix = ours if library == "exactaug" else mixer(library, "CutMix")
    return labels_follow(*mix(numbered(1, 64), LABELS))


def regression(library: str) -> bool:
    images, targets = (ea.MixUp() if library == "exactaug" else mixer(library, "MixUp"))(
        numbered(1, 4, 4) / 7, LABELS / 7
    )
    return targets.shape == (COUNT,) and torch.allclose(images.mean((1, 2, 3)), targets)


def ignores(library: str) -> bool:
    dense = mixed(library, "MixUp", numbered(1, 4, 4), torch.full((COUNT,), -100))[1]
    return not dense.any()


def cuts_masks(library: str) -> bool:
    images, masks = numbered(1, 16, 16), numbered(1, 16, 16).long()
    if library == "exactaug":
        return torch.equal(*(each.long() for each in ea.CutMix()(images, masks=masks)))
    if library == "kornia":
        outputs = kornia.RandomCutMixV2(p=1.0, data_keys=["input", "mask"])(images, masks)
    else:
        outputs = mixer(library, "CutMix")(images, LABELS, tv_tensors.Mask(masks))
    return torch.equal(outputs[0].long(), outputs[-1].long())


def gradients(library: str) -> bool:
    images = numbered(1, 4, 4).requires_grad_()
    mixed(library, "MixUp", images * 1)[0].sum().backward()
    return bool(images.grad.any())


def rests_in_eval_mode(library: str) -> bool:
    return torch.equal(
        mixer(library, "MixUp").eval()(numbered(1, 4, 4), LABELS)[0], numbered(1, 4, 4)
    )


def compiles(library: str) -> bool:
    torch._dynamo.reset()
    mix = mixer(library, "CutMix")
    step = torch.compile(lambda *batch: mix(*batch), fullgraph=True, backend="eager")
    return (
        len(torch.stack([step(numbered(1, 32, 32), LABELS)[0] for _ in range(4)]).unique(dim=0)) > 1
    )


TRIALS: dict[str, Callable[[str], bool]] = {
    "A box for each sample": per_sample_boxes,
    "Odd batches": lambda library: len(mixed(library, "MixUp", numbered(1, 4, 4)[:5])[0]) == 5,
    "MixUp on a uint8 batch": bytes_stay_bytes,
    "Keeps `channels_last`": keeps_layout,
    "CutMix on signals (B, C, L)": cuts_signals,
    "Dense labels (B, K)": lambda library: labels_follow(
        *mixed(library, "MixUp", numbered(1, 4, 4), torch.eye(COUNT))
    ),
    "Regression targets (B,)": regression,
    "`ignore_index`": ignores,
    "Cuts masks with their image": cuts_masks,
    "Gradients reach the images": gradients,
    "Off in `.eval()`": rests_in_eval_mode,
    "`torch.compile(fullgraph=True)`": compiles,
}


def outcome(trial: Callable[[str], bool], library: str) -> str:
    torch.manual_seed(0)
    try:
        with warnings.catch_warnings(action="ignore"):
            return "yes" if trial(library) else "no"
    except Exception as error:
        print(f"{library}: {error!r:.120}")
        return "no"


if __name__ == "__main__":
    rows = [
        [name, *(outcome(trial, library) for library in LIBRARIES)]
        for name, trial in TRIALS.items()
    ]
    header = ["", "exactaug", *(f"{name} {metadata.version(name)}" for name in LIBRARIES[1:])]
    publish("features", table(header, rows))
