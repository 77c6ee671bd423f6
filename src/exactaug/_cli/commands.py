"""`exactaug report`, `fit` and `predict`."""

import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from .._data.dataset import Request, counted
from .._data.loading import load, load_digits
from .._errors import ExactAugError, InvalidFileError
from .._fits.linear_model import LinearModel
from .._moments.refine import Accuracy
from .._report.comparison import best, check_fits_on_pixels, compare
from .._report.findings import findings
from .._report.model_study import Subject
from .._report.progress import Steps
from .._report.study import describe, run_study
from . import options, outputs

DEFAULT_POLICY = "Rotate(15)"
DATA_HELP = "A folder of images (one for each class), an image, an .npz or .npy file, or IDX files."

app = Typer(
    help="See what an augmentation does to your images, and fit a model on all its draws.",
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


@app.command()
def report(
    data: Annotated[
        Path | None, Argument(help=f"{DATA_HELP} By default, scikit-learn's digits.")
    ] = None,
    augment: options.Augment = None,
    size: options.Size = None,
    limit: options.Limit = None,
    model: Annotated[
        str | None,
        Option(metavar="NAME", help="Add the sensitivity of this timm network or saved model."),
    ] = None,
    backbone: options.BackboneName = None,
    views: options.Views = 16,
    channels: options.Channels = None,
    skip_broken: options.SkipBroken = False,
    out: Annotated[Path, Option(metavar="FILE", help="The page to write.")] = Path("report.html"),
    json_file: options.JsonFile = None,
) -> None:
    """Write one HTML page on what an augmentation does, and whether it helps."""
    policies, steps = options.read_policies(augment), Steps()
    options.check_outputs([out, json_file], [data, Path(model) if model else None])
    with steps.step("Reading"):
        request = Request(size=size, limit=limit, channels=channels, skip_broken=skip_broken)
        features, request = options.read_backbone(backbone, request)
        subject = Subject(model) if model else None
        if subject:
            request, policies = subject.demands(request), policies or subject.own_policies()
        dataset = load(data, request) if data else load_digits(request)
    policies = policies or options.read_policies([DEFAULT_POLICY])
    options.check_policies(policies, dataset)
    study = run_study(dataset, policies, features, views, subject, steps)
    with steps.step("Drawing"):
        from .._report.page import render

        outputs.write_text(out, render(study))
    outputs.write_json(json_file, study.as_json())
    outputs.print_notes(dataset)
    for finding in findings(study):
        print(outputs.printable(finding.headline))
    print(outputs.printable(f"Wrote {out}"))


@app.command()
def fit(
    data: Annotated[Path, Argument(help=DATA_HELP)],
    out: Annotated[Path, Option(metavar="FILE", help="The model to write, as safetensors.")],
    augment: options.Augment = None,
    size: options.Size = None,
    limit: options.Limit = None,
    backbone: options.BackboneName = None,
    views: options.Views = 16,
    channels: options.Channels = None,
    skip_broken: options.SkipBroken = False,
    json_file: options.JsonFile = None,
) -> None:
    """Fit a linear classifier. Of several policies it keeps the best, or none if none helps."""
    policies, steps = options.read_policies(augment), Steps()
    options.check_outputs([out, json_file], [data])
    with steps.step("Reading"):
        request = Request(size=size, limit=limit, channels=channels, skip_broken=skip_broken)
        features, request = options.read_backbone(backbone, request)
        dataset = load(data, request)
    for shape in [dataset.train.shape, *options.check_policies(policies, dataset)]:
        if features is None:
            check_fits_on_pixels(shape)
    trials = compare(dataset, policies, features, views, steps)
    chosen = best(trials) if len(policies) > 1 else trials[-1]
    chosen.model.save(out)
    figures = {**describe(dataset), "backbone": features and features.name, **chosen.as_json()}
    outputs.write_json(json_file, {**figures, "policies": [trial.as_json() for trial in trials]})
    outputs.print_classes(dataset)
    outputs.print_notes(dataset)
    outputs.print_table(trials, chosen)
    if chosen.error > Accuracy().rtol:
        print(f"The moments behind this fit have an estimated error of {chosen.error:.2%}.")
    print(
        outputs.printable(
            f"Wrote {out}, fitted with {chosen.policy.text}. Each ± is a 95% interval."
        )
    )


@app.command()
def predict(
    model: Annotated[Path, Argument(help="A file written by exactaug fit.")],
    data: Annotated[
        Path, Argument(help="A folder of images, an image, an .npz or .npy file, or IDX files.")
    ],
    out: Annotated[Path, Option(metavar="FILE", help="The table to write.")] = Path(
        "predictions.csv"
    ),
    views: Annotated[
        int | None,
        Option(
            min=1,
            max=4096,
            metavar="N",
            help="Average the scores over N views of the model's augmentation.",
        ),
    ] = None,
    channels: options.Channels = None,
    skip_broken: options.SkipBroken = False,
) -> None:
    """Write each image's predicted label and its score to a CSV file."""
    options.check_outputs([out], [model, data])
    fitted, steps = LinearModel.load(model), Steps()
    if fitted.input_shape is None:
        raise InvalidFileError(
            f"{model} does not say what shape of image it takes. Use it from Python."
        )
    classes = fitted.classes or [str(number) for number in range(len(fitted.bias))]

    def rows() -> Iterator[tuple[str, ...]]:
        yield "index" if isinstance(dataset.train.names, range) else "file", "label", "score"
        for images, _, names in steps.reading(dataset.train):
            scores, labels = fitted.predict(images, views).max(1)
            for name, label, score in zip(names, labels.tolist(), scores.tolist(), strict=True):
                yield name, classes[label], f"{score:.6f}"

    with steps.step("Predicting"):
        request = Request(shape=fitted.input_shape, channels=channels, skip_broken=skip_broken)
        dataset = load(data, request, labelled=False)
        outputs.write_csv(out, rows())
    outputs.print_notes(dataset)
    print(outputs.printable(f"Wrote {counted(len(dataset.train), 'prediction')} to {out}"))


def main(arguments: list[str] | None = None) -> int:
    """Whatever the user can put right gets one line, and no traceback."""
    arguments = sys.argv[1:] if arguments is None else arguments
    try:
        with warnings.catch_warnings(record=True) as caught:
            code = app(arguments or ["--help"], prog_name="exactaug", standalone_mode=False)
    except (ExactAugError, ImportError, OSError, MemoryError) as error:
        return _fail(
            str(error) or "There is not enough memory. Pass a smaller --size or --limit.", 1
        )
    except Exception as error:
        if not hasattr(error, "format_message"):  # Typer's complaints about the arguments
            raise
        return _fail(f"{error.format_message()} See exactaug --help.", 2)
    for message in dict.fromkeys(str(warning.message) for warning in caught):
        print(outputs.printable(f"exactaug: warning: {message}"), file=sys.stderr)
    return _fail("Interrupted.", code) if code == 130 else code or 0


def _fail(message: str, code: int) -> int:
    print(outputs.printable(f"exactaug: {message}"), file=sys.stderr)
    return code
