"""The options that the subcommands share, and what is made of them."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import torch
from typer import Option

from .._data.dataset import MAX_SIDE, Dataset, Request
from .._errors import InvalidArgumentError
from .._files import check_writable
from .._fits.features import Features
from .._networks.backbone import Backbone
from .._operations.base import Frame
from .._report.comparison import Policy
from .._stages.parse import parse


class ChannelOrder(StrEnum):
    first = "first"
    last = "last"


Augment = Annotated[
    list[str] | None,
    Option(
        metavar="TEXT",
        help='A pipeline, such as "Rotate(15), CutMix()". Repeat it to compare several.',
    ),
]
Size = Annotated[
    int | None, Option(min=1, max=MAX_SIDE, metavar="N", help="Scale and cut the images to N×N.")
]
Limit = Annotated[
    int | None,
    Option(min=1, metavar="N", help="Train on at most N images, spread over the classes."),
]
BackboneName = Annotated[
    str | None,
    Option(
        metavar="NAME", help="Fit on the features of this timm network or folder, not on pixels."
    ),
]
Views = Annotated[
    int, Option(min=2, max=4096, metavar="N", help="Views of each image that a backbone sees.")
]
Channels = Annotated[
    ChannelOrder | None, Option(help="Where an array has its channels, if that is ambiguous.")
]
SkipBroken = Annotated[
    bool, Option("--skip-broken", help="List unreadable images and go on without them.")
]
JsonFile = Annotated[
    Path | None, Option("--json", metavar="FILE", help="Also write the figures as JSON.")
]


def read_policies(texts: list[str] | None) -> list[Policy]:
    return [Policy(" ".join(text.split()), parse(text)) for text in dict.fromkeys(texts or ())]


def check_policies(policies: list[Policy], dataset: Dataset) -> list[tuple[int, ...]]:
    """The shape that each gives. A stage that cannot take these images fails now, not mid-run."""
    frame = Frame(dataset.train.shape, torch.float32, torch.device("cpu"))
    return [policy.stage._frame(frame).shape for policy in policies]


def read_backbone(name: str | None, request: Request) -> tuple[Features | None, Request]:
    if name is None:
        return None, request
    backbone = Backbone(name)
    return Features(backbone), request._replace(
        default_size=backbone.input_size, always_resize=True
    )


def check_outputs(outputs: list[Path | None], inputs: list[Path | None]) -> None:
    taken = {path.resolve() for path in inputs if path}
    for path in filter(None, outputs):
        if (target := check_writable(path)) in taken:
            raise InvalidArgumentError(
                f"Writing {path} would replace another of this command's files."
            )
        taken.add(target)
