"""From a path to a data set."""

from pathlib import Path

import numpy as np
import torch

from .._core.errors import InvalidArgumentError, InvalidFileError
from .._linear.holdout import shuffled
from .._linear.samples import UNKNOWN
from .._ops.randomness import private_generator
from .._stages.parse import parse
from .array_files import Arrays, is_array_file, read_folder
from .arrays import read_arrays
from .dataset import PATTERN, Dataset, LeftOut, Request, Task, counted, listed, split_named
from .folders import FileSplit, pictures_in, read_in_order, read_labelled, settle_pixels
from .groups import number_groups, settle_groups
from .label_files import read_listed
from .mask_files import masks_among
from .sample_names import offer_names
from .tables.files import tables_among
from .tables.table import read_tables, tables_by_split
from .targets import are_given

_DIGITS_TO_TRAIN = 1200
_TURNING = "Resize(16), CenterCrop(20), Rotate(90)"
_PLANTED = (
    "This is a demonstration with something planted in it: every digit, in training and in the "
    "test, was enlarged and turned at random by up to 90° either way. The search is not told."
)


def load(path: Path | None, request: Request, training: bool = True) -> Dataset:
    """Without `training`, there is one split: the samples to predict, in their order, with such
    labels as are known, numbered as the request's classes are. No path means the digits."""
    for each in filter(None, (path, request.labels)):
        if not each.exists():
            raise InvalidFileError(f"{each} does not exist.")
    name = (path.resolve() if path.is_dir() else path).name if path else "scikit-learn's digits"
    dataset = _read(path, name, request, training)
    dataset.name, dataset.notes, train = name, list(dict.fromkeys(dataset.notes)), dataset.train
    if training:
        train.order = shuffled(len(train), train.classes, request.limit)
    if isinstance(train, FileSplit):
        settle_pixels(dataset, request)
    if training or request.stated_groups:
        offer_names(dataset, request)
    dataset.is_whole = request.is_whole
    for option, is_given in (
        ("--columns", request.span),
        ("--keep", request.keep),
        ("--target", request.targets and not request.labels),
    ):
        if is_given and not dataset.columns:
            raise InvalidArgumentError(f"{option} names a column, but {path or name} is no table.")
    if request.classes and not training:
        dataset.renumber(request.classes)
    if training and request.task == Task.regression and dataset.classes:
        raise InvalidArgumentError(
            f"The folders of {path} are classes. For a regression, pass the values with --labels."
        )
    if training:
        settle_groups(dataset, request)
    return dataset


def _read(path: Path | None, name: str, request: Request, training: bool) -> Dataset:
    if path is None:
        return _digits(name, request, training)
    root, files = (path, sorted(path.iterdir())) if path.is_dir() else (path.parent, [path])
    arrays, pictures = [*filter(is_array_file, files)], pictures_in(path) if path.is_dir() else []
    tables = tables_among(files, has_other_data=bool(arrays or pictures))
    pictures = pictures if path.is_dir() or arrays or tables else [name]
    # A picture or two beside the data is an illustration.
    are_arrays, are_tables = len(pictures) < len(arrays), len(pictures) < len(tables)
    wants_rows = request.columns and request.shape and request.shape[1] == 1
    if wants_rows and pictures and not (are_arrays or are_tables):
        raise InvalidFileError(
            f"The model is of a table's rows, and {path} is no table. Pass a CSV file with the "
            f"columns {listed(request.columns or [])}."
        )
    if request.labels:
        if not pictures:
            raise InvalidArgumentError(
                f"--labels is for pictures, and {path} holds none. A table's labels are one of its "
                "columns, which --target names."
            )
    elif are_arrays:
        return read_arrays(name, read_folder(root, arrays), request, training)
    elif are_tables:
        return read_tables(tables_by_split(root, tables), request, training)
    if not pictures:
        raise InvalidFileError(f"{path} holds no images, tables, .npy, .npz or IDX files.")
    return _read_pictures(root, pictures, request, training, path.is_dir())


def _read_pictures(
    root: Path, names: list[str], request: Request, training: bool, is_folder: bool
) -> Dataset:
    """A file that ends in no split is listed with its reason."""
    masks = set() if request.keep_all else set(masks_among(root, names))
    pictures = [name for name in names if name not in masks]
    if request.labels:
        dataset = read_listed(root, pictures, sorted(masks), request, training)
    else:
        read = read_labelled if training and is_folder else read_in_order
        dataset = read(root, pictures, request)
    used = {name for split in dataset.splits for name in split.names}
    masks -= used
    if masks:
        dataset.notes.append(
            f"Not used: {counted(len(masks), 'file')} such as {min(masks)}, which are masks of the "
            "pictures beside them; --keep-all changes that."
        )
    why = "no label" if request.labels else "outside the class folders in use"
    for name in names:
        if name not in used:
            split = split_named(name.partition("/")[0]) or "train"
            dataset.left_out.append(LeftOut(split, name, "a mask" if name in masks else why))
    return dataset


def add_validation(dataset: Dataset, path: Path, request: Request) -> None:
    """Read `path` as the training data was read."""
    request = request._replace(
        shape=dataset.train.shape,
        targets=dataset.targets if dataset.columns else request.targets,
        groups=[title for title in dataset.grouped_by if title != PATTERN],
        medians=dataset.medians,
        task=Task.regression if dataset.is_regression else Task.classification,
        needs_labels=True,
        columns=dataset.columns,
        classes=dataset.classes,
        value_range=dataset.value_range,
        array_scale=dataset.array_scale,
        wanted_split="val",
    )
    held = load(path, request, training=False)
    split, labels = held.train, held.train.labels
    if labels is None:
        raise InvalidFileError(f"{path} has no labels of the training data, so cannot validate.")
    if strange := (held.classes or [])[len(dataset.classes or ()) :]:
        raise InvalidFileError(f"{path} has classes that training lacks: {listed(strange)}.")
    is_known = are_given(labels) if split.classes is None else labels != UNKNOWN
    split.order = np.flatnonzero(is_known)
    if not len(split):
        raise InvalidFileError(f"No sample of {path} has a label, so it cannot validate.")
    if unlabelled := len(labels) - len(split.order):
        held.notes.append(f"{unlabelled:,} without a label are not used.")
    dataset.validation = split
    dataset.left_out += [each._replace(split="validation") for each in held.left_out]
    number_groups(dataset)
    dataset.notes += [f"Validation: {note}" for note in held.notes if note not in dataset.notes]


def _digits(name: str, request: Request, training: bool) -> Dataset:
    from sklearn import datasets

    digits, arrays = datasets.load_digits(), Arrays()
    images = torch.tensor(digits.images[:, None] / 16, dtype=torch.float32)
    if request.turns_digits:
        images = parse(_TURNING)(images, generator=private_generator(0))
    for split, rows in (("train", np.s_[:_DIGITS_TO_TRAIN]), ("test", np.s_[_DIGITS_TO_TRAIN:])):
        arrays[split, "images"] = images[rows, 0].numpy()
        arrays[split, "labels"] = digits.target[rows]
    dataset = read_arrays(name, arrays, request, training)
    dataset.caveats += [_PLANTED] * request.turns_digits
    return dataset
