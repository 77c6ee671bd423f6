"""A model as one ONNX graph: its scales, its pipeline in eval mode, its features and its weights.

torch's exporter traces tensor operations with a symbolic batch, and cannot follow compiled kernels,
checks of values or loops over the batch. So each part is first reduced to a plain function of
constants, and the finished graph is compared with the model.
"""

import json
import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import adaptive_avg_pool2d, linear

from .._core.errors import InvalidArgumentError, TooLargeError, require
from .._core.tensors import Shape
from .._kernels.reference.adjust import adjusted_alike
from .._kernels.reference.fused import recolour
from .._kernels.reference.warp import warp
from .._kernels.taps import Taps, gather
from .._networks.backbone import Backbone
from .._ops.control import Branch
from .._ops.mixing import DenseLabels
from .._ops.operation import Program, Spec
from .._ops.pixelwise import Adjust, Recolour
from .._ops.randomness import Source, private_generator
from .._ops.resampling import Filter, Warp
from .._ops.steps import sample
from .._stages.pipeline import calls_functions, in_eval
from .features.base import Features
from .model import LinearModel
from .scores import is_regression

Layer = Callable[[Tensor], Tensor]

FORMAT = "exactaug"
_OLDEST_TORCH = "2.11"
_OPSET, _MOST_BYTES, _TOLERANCE = 18, 2**31 - 2**24, 1e-3


def exported(model: LinearModel) -> bytes:
    """The file's content. It has given the model's answers under ONNX Runtime."""
    for package in ("onnx", "onnxscript", "onnxruntime"):
        require(package, "onnx")
    if torch.__version__ < _OLDEST_TORCH:  # whose graphs may take only one size of batch
        raise InvalidArgumentError(
            f"Exporting needs torch {_OLDEST_TORCH} or later, and this is {torch.__version__}. "
            "Upgrade it, or copy the model's file to a machine that has."
        )
    if model.input_shape is None:
        raise InvalidArgumentError("The model does not say what shape it takes. Set input_shape.")
    examples, name = _examples(model, model.input_shape), _output_name(model)
    with torch.no_grad():
        graph = _Graph(model, examples[:2]).eval()
        graph(examples[:2])  # so that whatever keeps constants does not keep traced ones
        with _quietly():
            program = torch.onnx.export(
                graph,
                (examples[:2],),
                input_names=["images"],
                output_names=[name],
                dynamic_shapes=({0: torch.export.Dim("batch")},),
                opset_version=_OPSET,
                dynamo=True,
                verbose=False,
            )
    assert program is not None
    proto = program.model_proto
    for node in proto.graph.node:  # which would tell the folders of the machine that wrote it
        del node.metadata_props[:]
    for key, value in _metadata(model, model.input_shape).items():
        proto.metadata_props.add(key=key, value=value)
    proto.producer_name = FORMAT
    content = proto.SerializeToString()
    _compare(content, model, examples)
    return content


class _Graph(nn.Module):
    def __init__(self, model: LinearModel, example: Tensor) -> None:
        super().__init__()
        # The weights for raw values can be large and cancel, as they do for spectra.
        weight, bias = (each.data for each in (model.weight, model.bias))
        if model.features:
            weight, bias = weight.float(), bias.float()
        self.backbone: Backbone | None = None
        self.layers: list[Layer] = [_scaling(model), *_pipeline(model, weight.dtype)]
        if model.features:
            seen = in_eval(model._pipeline[0], example)
            self.layers.append(self._features(model.features, tuple(seen.shape[1:])))
        self.layers.append(lambda x: linear(x.flatten(1).to(weight.dtype), weight, bias))
        if not is_regression(model):
            calibration = model._needed_calibration()
            self.layers.append(lambda scores: calibration(scores).softmax(1))

    def _features(self, features: Features, shape: Shape) -> Layer:
        if patches := features.patches:
            planes, size, rest = patches._traceable()
            down, across = (_averaging(*each) for each in zip(planes[1:], size, strict=True))
            if size == planes[1:]:
                return lambda x: rest(x.reshape(-1, *planes))
            return lambda x: rest(down.to(x) @ x.reshape(-1, *planes) @ across.T.to(x))
        if not features.name:
            raise _own_function("features")
        nbytes = sum(each.nbytes for each in features.function.state_dict().values())
        if nbytes > _MOST_BYTES:
            raise TooLargeError(
                f"{features.name} has {nbytes / 2**30:.1f} GiB of weights, and ONNX holds 2. "
                "Fit the model on a smaller backbone."
            )
        self.backbone = backbone = features.function._for(*shape[1:])
        return backbone

    def forward(self, images: Tensor) -> Tensor:
        for layer in self.layers:
            images = layer(images)
        return images.float()


def _own_function(place: str) -> InvalidArgumentError:
    return InvalidArgumentError(
        f"This model has a function of your own as its {place}, which cannot be exported. Fit it "
        "with the library's stages, on pixels, patches or a named backbone."
    )


def _is_picture(shape: Shape) -> bool:
    return len(shape) == 3 and 1 not in shape[1:]


def _divisor(model: LinearModel) -> float:
    """A row comes in its file's own units, and a picture on the model's scale."""
    return 1 if _is_picture(model.input_shape or ()) else model.array_scale or 1


def _scaling(model: LinearModel) -> Layer:
    if _divisor(model) == 1 and model.column_scales is None:
        return lambda x: x
    columns = model.column_means or 0, model.column_scales or 1
    means, scales = (model.weight.new_tensor(each) * _divisor(model) for each in columns)
    return lambda x: (x.double() - means) / scales


def _pipeline(model: LinearModel, dtype: torch.dtype) -> list[Layer]:
    if calls_functions(stage := model._pipeline[0]):
        raise _own_function("pipeline, or a part of it")
    assert model.input_shape is not None
    spec = Spec.of(torch.zeros(1, *model.input_shape, dtype=dtype), False)
    layers = list(_layers(sample(stage._step(spec), Source(1, spec.device)), dtype))
    return [lambda x: x.to(dtype), *layers]


def _layers(program: Program, dtype: torch.dtype) -> Iterator[Layer]:
    """In eval mode every sample gets the same operations, so those of one serve any batch."""
    for each in program:
        if isinstance(each, Branch):
            yield from _layers(each.programs[int(each.choice[0])], dtype)
        elif not isinstance(each, DenseLabels):
            yield _layer(each, dtype)


def _layer(operation: Any, dtype: torch.dtype) -> Layer:
    if isinstance(operation, Filter):
        down, across = (
            _as_matrix(taps, side, dtype)
            for taps, side in zip(operation.axis_taps(), operation.shape[1:], strict=True)
        )
        return lambda x: down.T @ x @ across
    if isinstance(operation, Warp):
        source, weight = (each[0] for each in operation.taps())
        source, weight = source.clamp(min=0).long(), (weight * (source >= 0)).to(dtype)
        blank = torch.zeros(1, *operation.shape, dtype=dtype)
        fill = warp(blank, operation.matrices, operation.sampling, operation.shifts)
        size = operation.sampling.size
        return lambda x: (x.flatten(2)[:, :, source] * weight).sum(3).unflatten(2, size) + fill
    if isinstance(operation, Recolour) and operation.of_means is None:
        return lambda x: recolour(x, operation.matrix, operation.offset)
    if isinstance(operation, Adjust):
        adjust = adjusted_alike(operation.table)
        return lambda x: adjust(x.float()).to(dtype)  # ONNX Runtime pools nothing in float64
    raise InvalidArgumentError(
        f"The model's pipeline does something in eval mode ({type(operation).__name__}) that "
        "cannot be exported. Apply that stage to the data, and fit without it."
    )


def _as_matrix(taps: Taps, side: int, dtype: torch.dtype) -> Tensor:
    return gather(torch.eye(side, dtype=dtype)[None], taps)[0]


def _averaging(side: int, smaller: int) -> Tensor:
    """Adaptive pooling along one axis as a matrix, since ONNX has no such operator."""
    return adaptive_avg_pool2d(torch.eye(side, dtype=torch.float64)[None], (smaller, side))[0]


def _output_name(model: LinearModel) -> str:
    return "values" if is_regression(model) else "probabilities"


def _metadata(model: LinearModel, shape: Shape) -> dict[str, str]:
    steps = "Pass each sample's values in their own units, in the order of any columns."
    if model.value_range and not _is_picture(shape):
        steps = "Take value_range to 0 and 1, and pass each sample's values in their order."
    if _is_picture(shape):
        colours = {1: "make it grey", 3: "make it RGB"}.get(shape[0], "keep all its bands")
        size = f"a height of {shape[1]} and a width of {shape[2]}"
        framing = f"to cover {size}, and cut the centre, as Pillow's ImageOps.fit does"
        if model.keeps_pictures_whole:
            framing = f"to {size} whatever its proportions, as Pillow's resize does"
        steps = (
            "Turn the picture upright as its EXIF data says, lay it on white, and "
            f"{colours}. Scale it bilinearly, with antialiasing, {framing}. Put the channels "
            "first. Take value_range to 0 and 1; without one, or if it lies beyond 8 bits, divide "
            "those by 255. Divide an array by array_scale."
        )
    names = model.classes or ([model.target] if model.target else None)
    values = {
        "targets" if is_regression(model) else "classes": names
        or [str(k) for k in range(len(model.bias))],
        "input_shape": shape,
        "columns": model.columns,
        "keeps_pictures_whole": model.keeps_pictures_whole and _is_picture(shape),
        "column_medians": model.column_medians,
        "value_range": model.value_range,
        "array_scale": model.array_scale if _is_picture(shape) else None,
    }
    found = {key: json.dumps(each, ensure_ascii=False) for key, each in values.items() if each}
    return found | {"preprocessing": steps}


def _examples(model: LinearModel, shape: Shape) -> Tensor:
    values = torch.rand(3, *shape, generator=private_generator(0), dtype=torch.float64)
    if model.column_scales:
        values = values * values.new_tensor(model.column_scales)
        values += values.new_tensor(model.column_means)
    return (values * _divisor(model)).float()


def _compare(content: bytes, model: LinearModel, examples: Tensor) -> None:
    """On another number of samples than was traced."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 3, torch.get_num_threads()
    runtime = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
    found = torch.from_numpy(runtime.run(None, {"images": examples.numpy()})[0])
    expected = model._predicted(examples.double() / _divisor(model))
    if not is_regression(model):
        expected = model._needed_calibration()(expected).softmax(-1)
    gap = float((found - expected).abs().max() / expected.abs().max().clamp(min=1e-30))
    if not gap <= _TOLERANCE:
        raise InvalidArgumentError(
            f"Under ONNX Runtime the graph's answers differ from the model's by {gap:.2g} of their "
            "size, so it was not written. Fit on other features, or with a larger ridge."
        )


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporter logs and warns of its own affairs, and fails in pages."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().splitlines()[0]
        raise InvalidArgumentError(
            f"torch cannot export this model ({cause[:200]}). Fit it on another backbone."
        ) from error
    finally:
        logging.disable(before)
