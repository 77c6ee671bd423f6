"""The options that the subcommands share, and what is made of them."""

import inspect
import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import torch
from typer import Argument, Option

from .._core.errors import InvalidArgumentError
from .._core.pictures.for_fits import SIXTEEN_BITS
from .._core.progress import Progress
from .._data.dataset import MAX_SIDE, Dataset, LetterCase, Request, Task
from .._data.folders import FileSplit
from .._data.loading import add_validation, load
from .._linear.copies.relations import Copies
from .._linear.features.base import Features
from .._linear.features.choice import (
    AUTO,
    Chosen,
    are_photographs,
    for_photographs,
    is_auto,
)
from .._linear.files import common_sides, input_size_of
from .._linear.intensities import fit_pipeline, range_of
from .._networks.backbone import Backbone
from .._ops.operation import Spec
from .._stages.parse import parse
from .ownership import MODEL, Output
from .report.kinds import kind_of
from .standardising import standardise
from .study import Fitting, Pipelines


class ChannelOrder(StrEnum):
    first = "first"
    last = "last"


class ImageType(StrEnum):
    uint8 = "uint8"
    uint16 = "uint16"
    int16 = "int16"
    float16 = "float16"
    bfloat16 = "bfloat16"
    float32 = "float32"
    float64 = "float64"


class FeatureKind(StrEnum):
    auto = "auto"
    pixels = "pixels"
    patches = "patches"


def option(metavar: str, meaning: str, **limits: Any) -> Any:
    return Option(metavar=metavar, help=meaning, **limits)


def output_option(output: Output, meaning: str) -> Any:
    return Option(output.option, metavar="FILE", help=f"{meaning}  [default: {output.default}]")


DATA_HELP = (
    "A folder of images (one for each class), an image, a table (CSV, text or a workbook), an "
    ".npz or .npy file, or IDX files."
)
Data = Annotated[Path, Argument(help=DATA_HELP)]
DataOrDigits = Annotated[
    Path | None,
    Argument(help=f"{DATA_HELP} By default, scikit-learn's digits, which tune turns at random."),
]
SavedModel = Annotated[Path, Argument(help="A file written by exactaug tune or fit.")]
ModelFile = Annotated[Path | None, output_option(MODEL, "The model to write, as safetensors.")]
Augment = Annotated[
    list[str] | None,
    option("TEXT", 'A pipeline, such as "Rotate(15), CutMix()". Repeat it to compare several.'),
]
Channels = Annotated[
    ChannelOrder | None, Option(help="Where an array has its channels, if that is ambiguous.")
]
SkipBroken = Annotated[
    bool, Option("--skip-broken", help="List unreadable images and go on without them.")
]
Targets = Annotated[
    list[str] | None,
    Option(
        "--target", metavar="COLUMN", help="The column to predict. Repeat it for several amounts."
    ),
]
Sheet = Annotated[str | None, option("NAME", "The sheet of a workbook that has several.")]
KeepAll = Annotated[
    bool, Option("--keep-all", help="Take no row for a total or a mean, and no file for a mask.")
]
Header = Annotated[bool | None, Option(help="Whether a table has a header, if that is misread.")]
Missing = Annotated[
    list[str] | None,
    option("WORD", "A word for no label, in place of NA, ? and the like. It may be repeated."),
]
Labels = Annotated[Path | None, option("FILE", "A table of the pictures' names and their labels.")]


@dataclass
class Shared:
    """The options of every subcommand that fits."""

    features: Annotated[
        FeatureKind | None,
        Option(
            help="What to fit on. The default, auto, is a pretrained network for photographs, "
            "patches for small images, and for tables the better of patches and pixels, "
            "their own values."
        ),
    ] = None
    backbone: Annotated[
        str | None, option("NAME", "Fit on the features of this timm network or folder.")
    ] = None
    views: Annotated[
        int | None,
        option(
            "N",
            "Views of each image for patches or a backbone.  [default: 16; 4 for auto's network]",
            min=2,
            max=4096,
        ),
    ] = None
    targets: Targets = None
    span: Annotated[
        str | None,
        Option("--columns", metavar="FIRST:LAST", help="Learn from just these columns of a table."),
    ] = None
    sheet: Sheet = None
    keep: Annotated[
        list[str] | None, option("COLUMN", "Learn from this column too, though it was set aside.")
    ] = None
    keep_all: KeepAll = False
    header: Header = None
    missing: Missing = None
    letter_case: Annotated[
        LetterCase | None, Option(help="Whether labels such as Aa and aa are different classes.")
    ] = None
    standardise: Annotated[
        bool | None,
        Option(help="Whether to bring a table's columns to one scale. By default, if they differ."),
    ] = None
    shape: Annotated[
        str | None, option("HxW", "What a flat row holds, such as 28x28, or 1x784 for a signal.")
    ] = None
    groups: Annotated[
        list[str] | None,
        option(
            "COLUMN|subfolder|none",
            "What samples share that must be held out together, such as a patient. It may be "
            "repeated. By default a repeated column, subfolder or stem of file names.",
        ),
    ] = None
    groups_from: Annotated[
        str | None,
        option("REGEX", r"Take the group from a path or an id, as '(patient\d+)_' does."),
    ] = None
    copies: Annotated[
        Copies,
        Option(
            help="What is held out together: copies and look-alikes (auto), only equal samples "
            "(exact), or neither (none)."
        ),
    ] = Copies.auto
    balanced: Annotated[
        bool, Option("--balanced", help="Weigh the classes alike, however many samples each has.")
    ] = False
    task: Annotated[
        Task | None, Option(help="Whether numeric labels are classes or amounts, if in doubt.")
    ] = None
    labels: Labels = None
    validation: Annotated[
        Path | None, option("DATA", "Choose on this labelled data, in place of cross-validation.")
    ] = None
    size: Annotated[str | None, option("N|HxW", "Scale the images, whole, to this size.")] = None
    limit: Annotated[
        int | None, option("N", "Train on at most N images, spread over the classes.", min=1)
    ] = None
    channels: Channels = None
    skip_broken: SkipBroken = False
    json: Annotated[Path | None, option("FILE", "Also write the figures as JSON.")] = None
    samples: Annotated[
        Path | None, option("FILE", "Write each sample's group, fold and answer to a CSV file.")
    ] = None

    def read(
        self, data: Path | None, pipelines: Pipelines, request: Request
    ) -> tuple[Dataset, Features | str | None]:
        """`request` holds what the subcommand demands. A stage that cannot take the images fails
        here, not mid-run. The features are still "auto" where fits must choose them."""
        if self.features and self.backbone:
            raise InvalidArgumentError(f"Pass --features {self.features} or --backbone, not both.")
        features: Any = self.features or AUTO
        features = features if is_auto(features) else Features.of(features)
        if self.backbone:
            features = Features(backbone := Backbone(self.backbone))
            request = request._replace(network_size=request.network_size or backbone.input_size)
        request = self._stated(request)
        request = _with_stated_range(request, pipelines)
        request = _with_common_sides(request, pipelines, None if is_auto(features) else features)
        is_for_a_network = bool(request.network_size or getattr(features, "name", None))
        request = request._replace(is_for_a_network=is_for_a_network)
        dataset = load(data, request)
        if is_auto(features) and (choice := _for_photographs(dataset, pipelines, request)):
            features = choice.features
            resized = _with_common_sides(request, pipelines, features)
            has_other_size = isinstance(dataset.train, FileSplit) and resized != request
            has_16_bits = dataset.value_range == SIXTEEN_BITS or dataset.array_scale == 65535
            if has_other_size or (has_16_bits and features.name):
                request = resized._replace(is_for_a_network=bool(features.name))
                dataset = load(data, request)
            dataset.notes.append(f"{choice.note} --features and --backbone change that.")
        if self.validation:
            if (
                data
                and dataset.columns
                and data.is_file()
                and self.validation.resolve() == data.resolve()
            ):
                raise InvalidArgumentError("--validation is the training data. Pass other samples.")
            add_validation(dataset, self.validation, request)
        if self.balanced and dataset.is_regression:
            raise InvalidArgumentError("--balanced weighs classes, and a regression has none.")
        if request.value_range is None or request.shape:
            standardise(dataset, self.standardise)
        for stage in pipelines.values():
            stage._output(Spec(dataset.train.shape, torch.float32, torch.device("cpu")))
        return dataset, features

    def _stated(self, request: Request) -> Request:
        """The request with every option that says how to read."""
        stated = {name: value for name, value in vars(self).items() if name in request._fields}
        stated["size"] = _sides_in("--size", self.size, MAX_SIDE)
        stated["row_shape"] = _sides_in("--shape", stated.pop("shape"), math.inf)
        return request._replace(**stated, has_validation=self.validation is not None)

    def fitting(self, progress: Progress) -> Fitting:
        return Fitting(progress, self.views, self.balanced, self.copies)


def _sides_in(name: str, text: str | None, most: float) -> tuple[int, int] | None:
    if text is None:
        return None
    found = re.fullmatch(r"(\d{1,9})(?:[x×](\d{1,9}))?", text.strip().lower())
    sides = (int(found[1]), int(found[2] or found[1])) if found else (0, 0)
    if min(sides) < 1 or max(sides) > most:
        limit = f", from 1 to {most}" if math.isfinite(most) else ""
        raise InvalidArgumentError(f"{name} is {text!r}. Pass a side, or HxW as in 40x200{limit}.")
    return sides


def _with_stated_range(request: Request, pipelines: Pipelines) -> Request:
    """The data is read once, so all the pipelines and any saved model must agree on its range."""
    ranges = {tuple(it) for it in (request.value_range, *map(range_of, pipelines.values())) if it}
    if len(ranges) > 1:
        raise InvalidArgumentError(
            f"The pipelines, or the model, have the value ranges {sorted(ranges)}. Give them one."
        )
    return request._replace(value_range=list(map(float, ranges.pop()))) if ranges else request


def _with_common_sides(
    request: Request, pipelines: Pipelines, features: Features | None
) -> Request:
    """A network that is only examined, as by `report --model`, stands in for a backbone."""
    size = request.network_size or input_size_of(features)
    return request._replace(common_sides=common_sides(pipelines.values(), size))


def _for_photographs(dataset: Dataset, pipelines: Pipelines, request: Request) -> Chosen | None:
    """None for other data, and for data without labels, which is not worth a download."""
    train, (channels, *sides) = dataset.train, dataset.train.shape
    is_sized = request.size or request.network_size or request.shape
    side = train.stored_side if isinstance(train, FileSplit) and not is_sized else min(sides)
    stated_side = request.sides and math.isqrt(math.prod(request.sides))
    if dataset.can_be_learnt and are_photographs(channels, side, pipelines.values()):
        return for_photographs(next(iter(train)).images, stated_side)
    return None


def with_shared(command: Callable[..., None]) -> Callable[..., None]:
    """Typer has no groups of options, so the fields of `Shared` replace the first parameter."""
    shared = inspect.signature(Shared).parameters
    parameters = [*inspect.signature(command).parameters.values(), *shared.values()][1:]

    def spliced(**values: Any) -> None:
        command(Shared(**{name: values.pop(name) for name in shared}), **values)

    spliced.__name__, spliced.__doc__ = command.__name__, command.__doc__
    spliced.__annotations__ = {each.name: each.annotation for each in parameters}
    vars(spliced)["__signature__"] = inspect.Signature(parameters)
    return spliced


def read_pipelines(texts: list[str] | None) -> Pipelines:
    return {" ".join(text.split()): fit_pipeline(parse(text)) for text in texts or ()}


def default_pipelines(dataset: Dataset) -> Pipelines:
    """A signal cannot turn, and separate measurements cannot shift. A gain needs no units."""
    if dataset.noun == "image":
        return read_pipelines(["Rotate(15)"])
    shift = "Translate(1, 0, padding_mode='border'), " * kind_of(dataset).is_a_curve
    return read_pipelines([f"{shift}Brightness(0.05)"])
