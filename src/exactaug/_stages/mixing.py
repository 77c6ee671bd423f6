"""MixUp and CutMix, as functions and as stages."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, TypedDict, Unpack

from torch import Tensor

from .._core.checks import integer
from .._core.labels import IGNORE_INDEX, NumClasses, map_tensors
from .._core.tensors import Shape, check_images, hand_back, marked, unmarked, working_dtype
from .._ops.mixing import DenseLabels, Mix, MixDraw, Mixer
from .._ops.operation import Program, Spec, channels_last_error
from .._ops.randomness import Source
from .._ops.running.batch import Batch
from .._ops.running.run import run
from .._ops.steps import Step
from .._ops.streams import Generator
from .._ops.targets.planes import read_planes
from .arguments import declared
from .base import Stage


class MixOptions(TypedDict, total=False):
    pairing: str
    per_sample: bool
    p: float
    label_smoothing: float
    ignore_index: int
    inplace: bool


@dataclass(frozen=True, eq=False)
class MixOutput:
    """A mixed batch: labels[i] = lambdas[i]·y[i] + (1 − lambdas[i])·y[partners[i]].

    Attributes:
        images: The mixed images.
        labels: The mixed labels as floats, in the structure that they came in.
        lambdas: (B,), each sample's own weight in its label.
        partners: (B,), the index of the sample that each was mixed with.
        aligned: The mixed aligned tensors, in the structure that they came in, or None.
        masks: The same for the masks.
    """

    images: Tensor
    labels: Any
    lambdas: Tensor
    partners: Tensor
    aligned: Any = None
    masks: Any = None

    def pin_memory(self) -> "MixOutput":
        """Lets a `DataLoader` pin the result of a collate function."""
        return MixOutput(**map_tensors(Tensor.pin_memory, vars(self)))


def mixup(
    images: Tensor,
    labels: Any,
    alpha: float = 1.0,
    *,
    num_classes: NumClasses = None,
    generator: Generator = None,
    aligned: Any = None,
    masks: Any = None,
    **options: Unpack[MixOptions],
) -> MixOutput:
    """Blend each sample and its label with a partner's, by its own λ ~ Beta(α, α).

    Unlike `MixUp`, it returns the weights and the partners too, and the samples' draws are
    independent. The other arguments are those of `MixUp`.

    Args:
        images: A tensor of two or more axes, with the batch first.
        labels: Class indices (B,), rows (B, K) or floats (B,), a dict or list of those, or None.
        generator: The source of the draws: a `torch.Generator` or a `RandomStream`. By default it
            is torch's global generator.
        aligned: Further pictures that are mixed as the images are: a tensor, or a dict or list of
            tensors.
        masks: Maps of classes, in the same forms. They are never blended: a sample takes the mask
            of the heavier image.
        **options: `pairing`, `per_sample`, `p`, `label_smoothing`, `ignore_index` and `inplace`, as
            in `MixUp`.

    >>> out = ea.mixup(torch.rand(8, 3, 32, 32), torch.arange(8), 0.4, num_classes=10)
    >>> out.images.shape, out.labels.shape
    (torch.Size([8, 3, 32, 32]), torch.Size([8, 10]))
    """
    mixer = Mixer("mixup", alpha, None, num_classes, **_known(options))
    return _mix(mixer, images, labels, generator, aligned, masks)


def cutmix(
    images: Tensor,
    labels: Any,
    alpha: float = 1.0,
    *,
    num_classes: NumClasses = None,
    generator: Generator = None,
    spatial_dims: int = 2,
    aligned: Any = None,
    masks: Any = None,
    **options: Unpack[MixOptions],
) -> MixOutput:
    """Paste a box from a partner into each sample, and mix the labels by the share really kept.

    Unlike `CutMix`, it returns the weights and the partners too, and the samples' draws are
    independent. The other arguments are those of `mixup`.

    Args:
        spatial_dims: On how many of the last axes the box is cut: 1 for signals, 2 for images, and
            3 for volumes.
        masks: Maps of classes, in the same forms as `aligned`. They get the partner's box too.
        **options: `pairing`, `per_sample`, `p`, `label_smoothing`, `ignore_index` and `inplace`, as
            in `MixUp`.

    >>> out = ea.cutmix(torch.rand(8, 2, 100), torch.arange(8), num_classes=8, spatial_dims=1)
    >>> out.lambdas.shape
    torch.Size([8])
    """
    axes = integer("cutmix's spatial_dims", spatial_dims, 1)
    mixer = Mixer("cutmix", alpha, axes, num_classes, **_known(options))
    return _mix(mixer, images, labels, generator, aligned, masks)


def _known(options: MixOptions) -> MixOptions:
    for name in options.keys() - MixOptions.__annotations__.keys():
        known = ", ".join(MixOptions.__annotations__)
        raise TypeError(f"There is no option {name!r}. The options are {known}.")
    return options


def _mix(
    mixer: Mixer, images: Tensor, labels: Any, generator: Generator, aligned: Any, masks: Any
) -> MixOutput:
    given = images
    images = unmarked(images)
    check_images(images)
    count = images.shape[0]
    shape = tuple(images.shape[1:])
    batch = Batch(images, labels, read_planes(aligned, masks, count), None)
    mixer.check(shape)
    if mixer.misreads(count, shape):
        raise channels_last_error(mixer.name, tuple(images.shape))
    partners, lambdas, boxes = mixer.draw(Source(count, images.device, generator), shape)
    batch = run([Mix(shape, mixer, partners, lambdas, boxes)], batch, images.dtype)
    planes = {target.name: target.value() for target in batch.targets}
    return MixOutput(
        marked(hand_back(batch.images, images, images.dtype, may_alias=True), given),
        batch.labels,
        lambdas.to(working_dtype(images.dtype)),
        partners,
        **planes,
    )


@declared
class Mixing(Stage):
    alpha: float = 1.0
    _: KW_ONLY
    num_classes: NumClasses = None
    pairing: str = "permutation"
    per_sample: bool = True
    p: float = 1.0
    label_smoothing: float = 0.0
    ignore_index: int = IGNORE_INDEX
    inplace: bool = False
    independent: bool = False
    _takes_any_rank = _takes_any_scale = True

    def _configure(self) -> None:
        arguments = {
            name: getattr(self, name) for name in (*MixOptions.__annotations__, "independent")
        }
        self._mixer = Mixer(
            type(self).__name__, self.alpha, self._axes(), self.num_classes, **arguments
        )

    def _axes(self) -> int | None:
        return None

    def _mixers(self) -> list[Mixer]:
        return [self._mixer]

    def _shape(self, shape: Shape) -> Shape:
        self._mixer.check(shape)
        return shape

    def _is_misread(self, spec: Spec) -> bool:
        return self._mixer.misreads(spec.samples, spec.shape)

    def _draw(self, source: Source, spec: Spec) -> MixDraw:
        return self._mixer.draw(source, spec.shape)

    def _plan(self, spec: Spec) -> Step:
        step = super()._plan(spec)
        step.mixer = self._mixer
        step.sides = [spec.shape[len(spec.shape) - (self._mixer.spatial_dims or 0) :]]
        return step

    def _operations(self, drawn: MixDraw, spec: Spec) -> Program:
        return [Mix(spec.shape, self._mixer, *drawn)]

    def _eval_operations(self, spec: Spec) -> Program:
        return [DenseLabels(spec.shape, self._mixer)]


class MixUp(Mixing):
    """Blend each sample and its label with a partner's, by its own λ ~ Beta(α, α).

    Args:
        alpha: The α of Beta(α, α), from which λ, a sample's own weight, is drawn. Near 0 most
            samples stay almost one image, at 1 λ is uniform, and 0 turns mixing off.
        num_classes: How many classes there are. It is needed if the labels are class indices. For
            several label heads it may be a dict or list like them.
        pairing: How partners are found: "permutation" (at random, so a sample may meet itself),
            "derangement" (at random, but never itself), "roll" (the one before it) or "flip" (the
            batch reversed).
        per_sample: With False, one draw serves the batch: its λ, any box, and whether it mixes.
        p: The chance that a sample is mixed.
        label_smoothing: The share of each label that is spread evenly over the classes.
        ignore_index: The class index of a sample that has no label. It counts as a row of zeros.
        inplace: Whether the result may be written over the given images.
        independent: By default the weights are so arranged that every image is used about once.
            True draws each by itself. A sample's partner and λ have one distribution either way.

    >>> images, labels = ea.MixUp(0.4, num_classes=10)(torch.rand(8, 3, 32, 32), torch.arange(8))
    >>> labels.sum(1)
    tensor([1., 1., 1., 1., 1., 1., 1., 1.])
    """


@declared
class CutMix(Mixing):
    """Paste a box from a partner into each sample, and mix the labels by the share really kept.

    The box takes the share 1 − λ of the sample before it is clipped at the edges. The other
    arguments are those of `MixUp`.

    Args:
        spatial_dims: On how many of the last axes the box is cut: 1 for signals, 2 for images, and
            3 for volumes. It takes the whole of the other axes.

    >>> ea.CutMix(spatial_dims=3)(torch.rand(4, 1, 16, 32, 32)).shape
    torch.Size([4, 1, 16, 32, 32])
    """

    _: KW_ONLY
    spatial_dims: int = 2

    def _axes(self) -> int:
        return integer("CutMix's spatial_dims", self.spatial_dims, 1)
