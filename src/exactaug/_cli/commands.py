"""`exactaug tune`, `report`, `fit` and `predict`."""

import sys
import warnings
from pathlib import Path
from typing import Annotated

import torch
from typer import Argument, Option, Typer

from .._core.errors import ExactAugError
from .._data.dataset import Request, counted
from .._data.loading import load
from .._launch import has_started
from .._linear.model import LinearModel
from . import options, outputs, predictions
from .ownership import MODEL, PAGE, PREDICTIONS, check_outputs
from .progress import ProgressBar
from .report.comparison import best, compare_standardising, features_name
from .report.findings import findings
from .report.model_study import Subject
from .report.study import fit_as_json, run_study
from .report.tuning import run_tuning

_DIGITS_TO_TUNE_ON = 100  # augmentation is for few labels
_TUNING_PAGE = PAGE._replace(option="--report")

app = Typer(
    help="Learn the augmentation that your data wants, see what it does, and fit a model with it.",
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


@app.command()
def tune(
    data: options.DataOrDigits = None,
    out: options.ModelFile = None,
    page: Annotated[Path | None, options.output_option(_TUNING_PAGE, "The page to write.")] = None,
    json_file: options.JsonFile = None,
    space: Annotated[
        str | None,
        Option(metavar="TEXT", help='The stages to search, such as "Rotate(10), Hue(0.05)".'),
    ] = None,
    validation: options.Validation = None,
    features: options.FeatureChoice = None,
    backbone: options.BackboneName = None,
    views: options.Views = 16,
    target: options.Target = None,
    task: options.TaskChoice = None,
    labels: options.Labels = None,
    size: options.Size = None,
    limit: options.Limit = None,
    channels: options.Channels = None,
    skip_broken: options.SkipBroken = False,
) -> None:
    """Learn which augmentation helps, and how strong. Write a model and a report."""
    spaces, bar = options.read_policies(None if space is None else [space]), ProgressBar()
    out, page = MODEL.at(out), _TUNING_PAGE.at(page)
    check_outputs([out, page, json_file], [data, labels, validation])
    limit = limit if data or limit else _DIGITS_TO_TUNE_ON
    with bar.step("Reading"):
        request = Request(size, limit, channels, skip_broken, target, task, labels)
        network, request = options.read_features(features, backbone, request)
        dataset = options.read_data(data, validation, request._replace(needs_labels=True))
    options.check_policies(spaces, dataset)
    kind = network.function if network and backbone else str(features or "auto")
    tuning = run_tuning(dataset, spaces[0].stage if spaces else None, kind, views, bar)
    with bar.step("Drawing"):
        from .report.tuning_page import render_tuning

        text = render_tuning(tuning)
    tuning.trials[-1].model.save(out)
    outputs.write_text(page, text)
    outputs.write_json(json_file, tuning.as_json())
    outputs.print_tuning(tuning)
    outputs.say(f"Wrote {out} and {page}. Each ± is a 95% interval.")


@app.command()
def report(
    data: options.DataOrDigits = None,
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
    out: Annotated[Path | None, options.output_option(PAGE, "The page to write.")] = None,
    json_file: options.JsonFile = None,
) -> None:
    """Write one HTML page on what an augmentation does, and whether it helps."""
    policies, bar = options.read_policies(augment), ProgressBar()
    out = PAGE.at(out)
    check_outputs([out, json_file], [data, labels, validation, Path(model) if model else None])
    with bar.step("Reading"):
        request = Request(size, limit, channels, skip_broken, target, task, labels)
        function, request = options.read_features(features, backbone, request)
        subject = Subject(model) if model else None
        if subject:
            request, policies = subject.demands(request), policies or subject.own_policies()
        dataset = options.read_data(data, validation, request)
    policies = policies or options.default_policies(dataset)
    options.check_policies(policies, dataset)
    study = run_study(dataset, policies, function, views, subject, bar)
    with bar.step("Drawing"):
        from .report.page import render

        outputs.write_text(out, render(study))
    outputs.write_json(json_file, study.as_json())
    outputs.print_notes(dataset)
    outputs.say(*(finding.headline for finding in findings(study)), f"Wrote {out}")


@app.command()
def fit(
    data: options.Data,
    out: options.ModelFile = None,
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
    policies, bar = options.read_policies(augment), ProgressBar()
    out = MODEL.at(out)
    check_outputs([out, json_file], [data, labels, validation])
    with bar.step("Reading"):
        request = Request(size, limit, channels, skip_broken, target, task, labels)
        function, request = options.read_features(features, backbone, request)
        dataset = options.read_data(data, validation, request._replace(needs_labels=True))
    options.check_policies(policies, dataset)
    trials = compare_standardising(dataset, policies, function, views, bar)
    name = features_name(function)
    chosen = best(trials) if len(policies) > 1 else trials[-1]
    chosen.model.save(out)
    outputs.write_json(json_file, fit_as_json(dataset, name, trials, chosen))
    outputs.print_fit(dataset, name, trials, chosen)
    outputs.say(f"Wrote {out}, fitted with {chosen.policy.text}. Each ± is a 95% interval.")


@app.command()
def predict(
    model: Annotated[Path, Argument(help="A file written by exactaug tune or fit.")],
    data: options.Data,
    out: Annotated[Path | None, options.output_option(PREDICTIONS, "The table to write.")] = None,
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
    out = PREDICTIONS.at(out)
    check_outputs([out], [model, data, labels])
    fitted, bar = LinearModel.load(model), ProgressBar()
    request = Request(channels=channels, skip_broken=skip_broken, target=target, labels=labels)
    with bar.step("Predicting"):
        dataset = load(data, predictions.request_for(fitted, model, request), training=False)
        found = predictions.predict(fitted, dataset, views, bar)
        outputs.write_csv(out, found.rows())
    outputs.print_notes(dataset)
    outputs.say(f"Wrote {counted(len(dataset.train), 'prediction')} to {out}")
    if found.verdict:
        print(found.verdict)


def main(arguments: list[str] | None = None) -> int:
    """Whatever the user can put right gets one line, and no traceback."""
    arguments = sys.argv[1:] if arguments is None else arguments
    try:
        has_started()
        with warnings.catch_warnings(record=True) as caught:
            code = app(arguments or ["--help"], prog_name="exactaug", standalone_mode=False)
    except (ExactAugError, ImportError, OSError, MemoryError) as error:
        return _fail(
            str(error) or "There is not enough memory. Pass a smaller --size or --limit.", 1
        )
    except KeyboardInterrupt:
        return _fail("Interrupted.", 130)
    except (OverflowError, torch.linalg.LinAlgError):  # type: ignore[attr-defined]
        return _fail("The numbers overflow. Use weaker strengths, or scale the data down.", 1)
    except RecursionError:
        return _fail("The pipeline is nested too deeply. List its stages side by side.", 1)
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
