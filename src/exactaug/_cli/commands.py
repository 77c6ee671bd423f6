"""`exactaug report`, `fit` and `predict`."""

import sys
import warnings
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from .._data.dataset import Request, counted
from .._data.loading import load
from .._errors import ExactAugError
from .._fits.linear_model import LinearModel
from .._report.comparison import best, compare, features_name
from .._report.findings import findings
from .._report.model_study import Subject
from .._report.progress import Steps
from .._report.study import fit_as_json, run_study
from . import options, outputs, predictions

DATA_HELP = (
    "A folder of images (one for each class), an image, a CSV or TSV table, an .npz or .npy "
    "file, or IDX files."
)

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
    features: options.FeatureChoice = None,
    target: options.Target = None,
    task: options.TaskChoice = None,
    labels: options.Labels = None,
    validation: options.Validation = None,
    backbone: options.BackboneName = None,
    views: options.Views = 16,
    channels: options.Channels = None,
    skip_broken: options.SkipBroken = False,
    out: Annotated[Path, Option(metavar="FILE", help="The page to write.")] = Path("report.html"),
    json_file: options.JsonFile = None,
) -> None:
    """Write one HTML page on what an augmentation does, and whether it helps."""
    policies, steps = options.read_policies(augment), Steps()
    options.check_outputs(
        [out, json_file], [data, labels, validation, Path(model) if model else None]
    )
    with steps.step("Reading"):
        request = Request(size=size, limit=limit, channels=channels, skip_broken=skip_broken)
        request = request._replace(target=target, task=task, labels=labels)
        function, request = options.read_features(features, backbone, request)
        subject = Subject(model) if model else None
        if subject:
            request, policies = subject.demands(request), policies or subject.own_policies()
        dataset = options.read_data(data, validation, request)
    policies = policies or options.default_policies(dataset)
    options.check_policies(policies, dataset)
    study = run_study(dataset, policies, function, views, subject, steps)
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
    out: Annotated[Path, Option(metavar="FILE", help="The model to write, as safetensors.")] = Path(
        "model.safetensors"
    ),
    augment: options.Augment = None,
    size: options.Size = None,
    limit: options.Limit = None,
    features: options.FeatureChoice = None,
    target: options.Target = None,
    task: options.TaskChoice = None,
    labels: options.Labels = None,
    validation: options.Validation = None,
    backbone: options.BackboneName = None,
    views: options.Views = 16,
    channels: options.Channels = None,
    skip_broken: options.SkipBroken = False,
    json_file: options.JsonFile = None,
) -> None:
    """Fit a linear model. Of several policies it keeps the best, or none if none helps."""
    policies, steps = options.read_policies(augment), Steps()
    options.check_outputs([out, json_file], [data, labels, validation])
    with steps.step("Reading"):
        request = Request(size=size, limit=limit, channels=channels, skip_broken=skip_broken)
        request = request._replace(target=target, task=task, labels=labels)
        function, request = options.read_features(features, backbone, request)
        dataset = options.read_data(data, validation, request._replace(needs_labels=True))
    options.check_policies(policies, dataset)
    trials, name = compare(dataset, policies, function, views, steps), features_name(function)
    chosen = best(trials) if len(policies) > 1 else trials[-1]
    chosen.model.save(out)
    outputs.write_json(json_file, fit_as_json(dataset, name, trials, chosen))
    outputs.print_fit(dataset, name, trials, chosen, out)


@app.command()
def predict(
    model: Annotated[Path, Argument(help="A file written by exactaug fit.")],
    data: Annotated[Path, Argument(help=DATA_HELP)],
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
    target: options.Target = None,
    labels: options.Labels = None,
    channels: options.Channels = None,
    skip_broken: options.SkipBroken = False,
) -> None:
    """Write each sample's predicted label and its probability, or its value, to a CSV file."""
    options.check_outputs([out], [model, data, labels])
    fitted, steps = LinearModel.load(model), Steps()
    request = Request(channels=channels, skip_broken=skip_broken, target=target, labels=labels)
    with steps.step("Predicting"):
        dataset = load(data, predictions.request_for(fitted, model, request), training=False)
        found = predictions.predict(fitted, dataset, views, steps)
        outputs.write_csv(out, found.rows())
    outputs.print_notes(dataset)
    print(outputs.printable(f"Wrote {counted(len(dataset.train), 'prediction')} to {out}"))
    if found.verdict:
        print(found.verdict)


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
