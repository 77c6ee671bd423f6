"""From a path to a data set."""

from pathlib import Path

from .._errors import InvalidFileError
from . import array_files
from .arrays import read_arrays
from .dataset import Dataset, Request
from .folders import pictures_in, read_labelled, read_unlabelled

_DIGITS_TO_TRAIN = 1200


def load(path: Path, request: Request, labelled: bool = True) -> Dataset:
    """Without `labelled`, there is one split: the images to predict, in their order."""
    if not path.exists():
        raise InvalidFileError(f"{path} does not exist.")
    if array_files.is_array_file(path):
        return read_arrays(path.name, array_files.read_file(path), request, labelled)
    if not path.is_dir():
        dataset = read_unlabelled(path.parent, [path.name], request)
        dataset.name = path.name
        return dataset
    pictures = pictures_in(path)
    files = sorted(filter(array_files.is_array_file, path.iterdir()))
    # A picture or two beside the arrays is an illustration.
    if files and len(pictures) < len(files):
        return read_arrays(
            path.resolve().name, array_files.read_folder(path, files), request, labelled
        )
    if not pictures:
        raise InvalidFileError(f"{path} holds no images, .npy or .npz arrays, or IDX files.")
    return (read_labelled if labelled else read_unlabelled)(path, pictures, request)


def load_digits(request: Request) -> Dataset:
    from sklearn import datasets

    digits, arrays = datasets.load_digits(), {}
    for split, rows in (
        ("train", slice(_DIGITS_TO_TRAIN)),
        ("test", slice(_DIGITS_TO_TRAIN, None)),
    ):
        arrays[split, "images"] = (digits.images[rows] / 16).astype("float32")
        arrays[split, "labels"] = digits.target[rows]
    return read_arrays("scikit-learn's digits", arrays, request)
