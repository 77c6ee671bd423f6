"""The options that the subcommands share, and what is made of them."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import torch
from typer import Argument, Option

from .._core.errors import InvalidArgumentError
from .._data.dataset import MAX_SIDE, Dataset, Request, Task
from .._data.loading import add_validation, load, load_digits
from .._linear.features.base import Features
from .._linear.features.patches import Patches
from .._networks.backbone import Backbone
from .._ops.operation import Spec
from .._stages.parse import parse
from .ownership import MODEL, Output
from .report.comparison import Policy


class ChannelOrder(StrEnum):
    first = "first"
    last = "last"


class FeatureKind(StrEnum):
    pixels = "pixels"
    patches = "patches"


def output_option(output: Output, meaning: str) -> Any:
    return Option(output.option, metavar="FILE", help=f"{meaning}  [default: {output.default}]")


DATA_HELP = (
    "A folder of images (one for each class), an image, a CSV or TSV table, an .npz or .npy "
    "file, or IDX files."
)
Data = Annotated[Path, Argument(help=DATA_HELP)]
DataOrDigits = Annotated[
    Path | None, Argument(help=f"{DATA_HELP} By default, scikit-learn's digits.")
]
ModelFile = Annotated[Path | None, output_option(MODEL, "The model to write, as safetensors.")]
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
    int, Option(min=2, max=4096, metavar="N", help="Views of each image for patches or a backbone.")
]
Channels = Annotated[
    ChannelOrder | None, Option(help="Where an array has its channels, if that is ambiguous.")
]
SkipBroken = Annotated[
    bool, Option("--skip-broken", help="List unreadable images and go on without them.")
]
FeatureChoice = Annotated[
    FeatureKind | None,
    Option(
        help="Fit on the values themselves (the default, except in tune), or on patch features."
    ),
]
Target = Annotated[str | None, Option(metavar="COLUMN", help="The table's column to predict.")]
TaskChoice = Annotated[
    Task | None, Option(help="Whether numeric labels are classes or amounts, if that is in doubt.")
]
Labels = Annotated[
    Path | None, Option(metavar="FILE", help="A table of the pictures' names and their labels.")
]
Validation = Annotated[
    Path | None,
    Option(metavar="DATA", help="Choose on this labelled data, in place of cross-validation."),
]
JsonFile = Annotated[
    Path | None, Option("--json", metavar="FILE", help="Also write the figures as JSON.")
]


def read_policies(texts: list[str] | None) -> list[Policy]:
    return [Policy(" ".join(text.split()), parse(text)) for text in dict.fromkeys(texts or ())]


def default_policies(dataset: Dataset) -> list[Policy]:
    """A signal cannot turn. Its shift and gain need no knowledge of its units."""
    signals = "Translate(1, 0, padding_mode='border'), Brightness(0.05)"
    return read_policies([signals if dataset.train.shape[1] == 1 else "Rotate(15)"])


def check_policies(policies: list[Policy], dataset: Dataset) -> None:
    """A stage that cannot take these images fails now, not mid-run."""
    spec = Spec(dataset.train.shape, torch.float32, torch.device("cpu"))
    for policy in policies:
        policy.stage._output(spec)


def read_features(
    kind: FeatureKind | None, name: str | None, request: Request
) -> tuple[Features | None, Request]:
    if name is None:
        return Features(Patches()) if kind == FeatureKind.patches else None, request
    if kind:
        raise InvalidArgumentError(f"Pass --features {kind} or --backbone, not both.")
    backbone = Backbone(name)
    return Features(backbone), request._replace(
        default_size=backbone.input_size, always_resize=True
    )


def read_data(data: Path | None, validation: Path | None, request: Request) -> Dataset:
    dataset = load(data, request) if data else load_digits(request)
    if validation:
        add_validation(dataset, validation, request)
    return dataset
