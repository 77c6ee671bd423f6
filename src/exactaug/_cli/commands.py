"""`exactaug tune`, `report`, `fit`, `predict`, `export` and `compile`."""

import sys
import warnings
from pathlib import Path
from typing import Annotated

import torch
from PIL.Image import DecompressionBombWarning
from typer import Typer

from .._core.errors import AccuracyWarning, ExactAugError
from .._core.progress import ProgressBar
from .._data.dataset import Request, counted
from .._data.loading import load
from .._launch import has_started
from .._linear.comparison import Trial, best
from .._linear.export import exported
from .._linear.model import LinearModel
from . import options, outputs, predictions
from .accounts import samples_table
from .compiling import USUAL_PIPELINES, cache_folder, compiled
from .options import Shared, option, output_option, read_pipelines, with_shared
from .ownership import GRAPH, MODEL, PAGE, PREDICTIONS, check_outputs
from .report.chapters import chapters_of, report_as_json
from .report.findings import conclusion, on_draws, on_model, purpose
from .report.subject import Subject
from .standardising import in_own_units
from .study import Study, as_code, compared, compared_if_quick, tuned, tuning_as_json

_DIGITS_TO_TUNE_ON = 100  # augmentation is for few labels
_TUNING_PAGE = PAGE._replace(option="--report")
# The library's warnings that the command's own notes replace, or that name no option of its.
_SAID_OTHERWISE = "On held-out samples"

app = Typer(
    help="Learn the augmentation that your data wants, see what it does, and fit a model with it.",
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


@app.command()
@with_shared
def tune(
    shared: Shared,
    data: options.DataOrDigits = None,
    out: options.ModelFile = None,
    page: Annotated[Path | None, output_option(_TUNING_PAGE, "The page to write.")] = None,
    space: Annotated[
        str | None, option("TEXT", 'The stages to search, such as "Rotate(10), Hue(0.05)".')
    ] = None,
) -> None:
    """Learn which augmentation helps, and how strong. Write a model and a report."""
    spaces = read_pipelines(None if space is None else [space])
    out, page = MODEL.at(out), _TUNING_PAGE.at(page)
    check_outputs(
        [out, page, shared.json, shared.samples], [data, shared.labels, shared.validation]
    )
    shared.limit = shared.limit if data or shared.limit else _DIGITS_TO_TUNE_ON
    with ProgressBar() as bar:
        dataset, features = shared.read(data, spaces, Request(needs_labels=True, turns_digits=True))
        found, study = tuned(dataset, space, features, shared.fitting(bar))
        bar("Drawing")
        from .report.page import render_tuning  # matplotlib takes a while to load

        text = render_tuning(found, study, bool(dataset.test))
    figures = outputs.as_json(tuning_as_json(found, study))
    model = in_own_units(found.model, dataset)._encoded()
    outputs.write(
        (out, model),
        (page, text),
        (shared.json, figures),
        _samples(shared, study, study.trials[-1]),
    )
    outputs.print_trials(dataset, study, study.trials[-1])
    outputs.say(conclusion(study).headline)
    if study.trials[1:]:
        outputs.say(f"The saved model is fitted with {found.augmentation!r}.")
    outputs.say("", f"{purpose(dataset)}:", "")
    outputs.say(*as_code(found.for_networks).splitlines(), "")
    outputs.say(f"Wrote {out} and {page}. Intervals and ± are at 95%.")


@app.command()
@with_shared
def report(
    shared: Shared,
    data: options.DataOrDigits = None,
    augment: options.Augment = None,
    model: Annotated[
        str | None, option("NAME", "Show what this timm network or saved model is fragile to.")
    ] = None,
    out: Annotated[Path | None, output_option(PAGE, "The page to write.")] = None,
) -> None:
    """Write one HTML page on what an augmentation does, and whether it helps."""
    pipelines, out = read_pipelines(augment), PAGE.at(out)
    inputs = [data, shared.labels, shared.validation, Path(model) if model else None]
    check_outputs([out, shared.json, shared.samples], inputs)
    with ProgressBar() as bar:
        subject = Subject(model) if model else None
        pipelines = pipelines or (subject.own_pipelines() if subject else {})
        dataset, features = shared.read(data, pipelines, subject.request if subject else Request())
        pipelines = pipelines or options.default_pipelines(dataset)
        study = compared_if_quick(dataset, pipelines, features, shared.fitting(bar))
        chapters = chapters_of(study, pipelines, subject, bar)
        bar("Drawing")
        from .report.page import render

        text = render(study, chapters)
    figures = outputs.as_json(report_as_json(study, chapters))
    chosen = best(study.trials) if study.trials else None
    outputs.write((out, text), (shared.json, figures), _samples(shared, study, chosen))
    outputs.print_notes(dataset)
    outputs.print_fragility(dataset, chapters)
    findings = on_model(study) + on_draws(study, chapters)
    outputs.say(*(finding.headline for finding in findings), f"Wrote {out}")


@app.command()
@with_shared
def fit(
    shared: Shared,
    data: options.Data,
    out: options.ModelFile = None,
    augment: options.Augment = None,
) -> None:
    """Fit a linear model. Of several pipelines it keeps the best, or none if none helps."""
    pipelines, out = read_pipelines(augment), MODEL.at(out)
    check_outputs([out, shared.json, shared.samples], [data, shared.labels, shared.validation])
    with ProgressBar() as bar:
        dataset, features = shared.read(data, pipelines, Request(needs_labels=True))
        study = compared(dataset, pipelines, features, shared.fitting(bar))
    chosen = best(study.trials) if len(pipelines) > 1 else study.trials[-1]
    figures = outputs.as_json(study.as_json(chosen))
    model = in_own_units(chosen.model, dataset)._encoded()
    outputs.write((out, model), (shared.json, figures), _samples(shared, study, chosen))
    outputs.print_trials(dataset, study, chosen)
    outputs.print_basis(study, chosen)
    outputs.say(f"Wrote {out}, fitted with {chosen.name}. Intervals and ± are at 95%.")


def _samples(shared: Shared, study: Study, chosen: Trial | None) -> tuple[Path | None, str]:
    table = outputs.as_csv(samples_table(study.dataset, chosen)) if shared.samples else ""
    return shared.samples, table


@app.command()
def predict(
    model: options.SavedModel,
    data: options.Data,
    out: Annotated[Path | None, output_option(PREDICTIONS, "The table to write.")] = None,
    views: Annotated[
        int | None,
        option("N", "Average the scores over N views of the model's pipeline.", min=1, max=4096),
    ] = None,
    targets: options.Targets = None,
    sheet: options.Sheet = None,
    labels: options.Labels = None,
    channels: options.Channels = None,
    skip_broken: options.SkipBroken = False,
    keep_all: options.KeepAll = False,
    header: options.Header = None,
    missing: options.Missing = None,
) -> None:
    """Write each sample's predicted label and its probability, or its value, to a CSV file."""
    out = PREDICTIONS.at(out)
    check_outputs([out], [model, data, labels])
    fitted = LinearModel.load(model)
    request = Request(
        channels=channels,
        skip_broken=skip_broken,
        targets=targets,
        sheet=sheet,
        labels=labels,
        keep_all=keep_all,
        header=header,
        missing=missing,
    )
    with ProgressBar() as bar:
        dataset = load(data, predictions.request_for(fitted, model, request), training=False)
        columns, verdict = predictions.predict(fitted, dataset, views, bar)
        outputs.write((out, outputs.as_csv(columns)))
    outputs.print_notes(dataset)
    outputs.say(f"Wrote {counted(len(dataset.train), 'prediction')} to {out}", *verdict)


@app.command()
def export(
    model: options.SavedModel,
    out: Annotated[Path | None, output_option(GRAPH, "The graph to write.")] = None,
) -> None:
    """Write a model, with its features, as one ONNX graph that runs without torch."""
    out = GRAPH.at(out)
    check_outputs([out], [model])
    fitted = LinearModel.load(model)
    with ProgressBar() as bar:
        bar("Exporting")
        outputs.write((out, exported(fitted)))
    shape = ", ".join(map(str, fitted.input_shape or ()))
    outputs.say(
        f"Wrote {out}, which gives the model's answers under ONNX Runtime. It takes images, "
        f"float32 (B, {shape}); its metadata says how to prepare them."
    )


@app.command("compile")
def compile_kernels(
    augment: Annotated[
        list[str] | None,
        option("TEXT", "A pipeline to compile for. Repeat it for several. By default, all stages."),
    ] = None,
    dtype: Annotated[
        list[options.ImageType] | None,
        option("TYPE", "The images' dtype. Repeat it for several.  [default: uint8]"),
    ] = None,
    channels: Annotated[int, option("N", "The images' channels.", min=1, max=64)] = 3,
) -> None:
    """Compile the CPU kernels into their cache now, so that no training run waits for them."""
    dtypes = [getattr(torch, name) for name in dtype or [options.ImageType.uint8]]
    folder = cache_folder()
    with ProgressBar() as bar:
        for text in compiled(augment or USUAL_PIPELINES, dtypes, channels):
            bar(f"Compiling {text.partition('(')[0]}")
    outputs.say(f"The kernels are cached in {folder}, for this kind of processor.")


def main(arguments: list[str] | None = None) -> int:
    """Whatever the user can put right gets one line, and no traceback."""
    arguments = sys.argv[1:] if arguments is None else arguments
    try:
        has_started()
        outputs.print_in_any_encoding()
        with warnings.catch_warnings(record=True) as caught:
            warnings.filterwarnings("ignore", _SAID_OTHERWISE)
            for category in (AccuracyWarning, DecompressionBombWarning):
                warnings.simplefilter("ignore", category)
            code = app(arguments or ["--help"], prog_name="exactaug", standalone_mode=False)
    except (ExactAugError, ImportError, OSError, MemoryError) as error:
        return _fail(str(error) or "There is not enough memory. Pass a smaller --size or --limit.")
    except KeyboardInterrupt:
        return _fail("Interrupted.", 130)
    except (OverflowError, torch.linalg.LinAlgError):  # type: ignore[attr-defined]
        return _fail("The numbers overflow. Use weaker strengths, or scale the data down.")
    except RecursionError:
        return _fail("The pipeline is nested too deeply. List its stages side by side.")
    except Exception as error:
        if not hasattr(error, "format_message"):  # Typer's complaints about the arguments
            raise
        return _fail(f"{error.format_message()} See exactaug --help.", 2)
    for message in dict.fromkeys(str(warning.message) for warning in caught):
        print(outputs.printable(f"exactaug: warning: {message}"), file=sys.stderr)
    return _fail("Interrupted.", code) if code == 130 else code or 0


def _fail(message: str, code: int = 1) -> int:
    print(outputs.printable(f"exactaug: {message}"), file=sys.stderr)
    return code
