"""timm's `Mixup` and `mixup_target`."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ... import _kernels
from ..._core.checks import interval, number, option, probability
from ..._core.errors import (
    DimensionMismatchError,
    InvalidArgumentError,
    InvalidImageSizeError,
)
from ..._core.labels import IGNORE_INDEX, as_labels, check_labels, check_num_classes, check_rows
from ..._core.tensors import check_images, convert, sent
from ..._ops.control import Branch
from ..._ops.mixing import Mix, Mixer, ordered_partners
from ..._ops.operation import Program
from ..._ops.running.batch import Batch
from ..._ops.running.run import run

_BLEND = Mixer("Mixup", 1, None)
_CUT = Mixer("Mixup", 1, 2)


def mixup_target(
    target: Tensor,
    num_classes: int,
    lam: float | Tensor = 1.0,
    smoothing: float = 0.0,
    multi_label: bool = False,
) -> Tensor:
    """Smoothed dense labels: `lam` of each sample's own, and the rest of its mirror's.

    A sample's mirror is the one at its place in the reversed batch.

    Args:
        target: Class indices (B,), or rows (B, K).
        num_classes: K, the number of classes.
        lam: The weight of a sample's own label: one number, or one for each sample.
        smoothing: The share of each label that is spread evenly over the classes.
        multi_label: Whether the labels are rows of independent 0s and 1s, which are then smoothed
            towards ½.

    >>> mixup_target(torch.tensor([0, 1]), 2, lam=0.75)
    tensor([[0.7500, 0.2500],
            [0.2500, 0.7500]])
    """
    check_num_classes(num_classes)
    target, smoothing = as_labels("target", target), probability("smoothing", smoothing)
    if multi_label:
        if target.ndim != 2:
            raise DimensionMismatchError(
                f"target has shape {tuple(target.shape)}. With multi_label, pass (B, num_classes)."
            )
        target, smoothing = target.float() * (1 - smoothing) + smoothing / 2, 0.0
    elif target.ndim < 2 or target.shape[1:] == (1,):
        target = target.long().reshape(-1)
    count = len(target)
    lambdas = sent(torch.as_tensor(lam, dtype=torch.float32), target.device).reshape(-1)
    if len(lambdas) not in (1, count):
        raise DimensionMismatchError(
            f"lam has {len(lambdas)} values but target has {count} rows. Pass one, or one for each."
        )
    check_labels("target", target, count, num_classes)
    mix = ordered_partners("flip", count, target.device), lambdas.expand(count)
    return _kernels.mixed_labels("target", target, mix, num_classes, smoothing, IGNORE_INDEX)


class Mixup:
    """MixUp, CutMix or a choice of the two, in place. Call it as `images, labels = mix(x, y)`.

    Every argument is an attribute (`prob` as `mix_prob`), and `mixup_enabled = False` leaves only
    the smoothing.

    Args:
        mixup_alpha: The α of Beta(α, α), from which MixUp draws λ, a sample's own weight. 0 turns
            MixUp off.
        cutmix_alpha: The same for CutMix, whose box takes the share 1 − λ of the image.
        cutmix_minmax: The least and the greatest share of a side that the box takes. It turns
            CutMix on, and takes the place of `cutmix_alpha`.
        prob: The chance that a draw mixes.
        switch_prob: Where both kinds are on, the chance that a draw is CutMix.
        mode: "batch" makes one draw, "pair" one for a sample and its mirror, and "elem" one for
            each sample.
        correct_lam: Whether the labels' λ is the share that is really kept once the box is clipped
            at the image's edges.
        label_smoothing: The share of each label that is spread evenly over the classes.
        num_classes: How many classes there are.
        multi_label: Whether the labels are rows of independent 0s and 1s, which are then smoothed
            towards ½.

    >>> images, labels = Mixup(0.8, 1.0, num_classes=10)(torch.rand(8, 3, 32, 32), torch.arange(8))
    >>> labels.shape
    torch.Size([8, 10])
    """

    def __init__(
        self,
        mixup_alpha: float = 1.0,
        cutmix_alpha: float = 0.0,
        cutmix_minmax: Sequence[float] | None = None,
        prob: float = 1.0,
        switch_prob: float = 0.5,
        mode: str = "batch",
        correct_lam: bool = True,
        label_smoothing: float = 0.1,
        num_classes: int = 1000,
        multi_label: bool = False,
    ) -> None:
        check_num_classes(num_classes)
        if cutmix_minmax is not None:
            for share in interval("cutmix_minmax", cutmix_minmax):
                probability("An end of cutmix_minmax", share)
            cutmix_alpha = 1.0
        self.mixup_alpha = number("mixup_alpha", mixup_alpha)
        self.cutmix_alpha = number("cutmix_alpha", cutmix_alpha)
        self.cutmix_minmax = cutmix_minmax
        self.mix_prob = probability("prob", prob)
        self.switch_prob = probability("switch_prob", switch_prob)
        self.mode = option("mode", mode, ("batch", "pair", "elem", "half"))
        self.correct_lam = correct_lam
        self.label_smoothing = probability("label_smoothing", label_smoothing)
        self.num_classes = num_classes
        self.multi_label = multi_label
        self.mixup_enabled = True

    def __call__(self, x: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        """The mixed images, and their labels (B, K).

        Args:
            x: A batch (B, C, H, W). It is overwritten, unless it requires gradients.
            target: Class indices (B,), or rows (B, K).
        """
        return self._mix(x, target, self.mode if self.mode in ("elem", "pair") else "batch")

    def _mix(self, images: Tensor, target: Tensor, mode: str) -> tuple[Tensor, Tensor]:
        check_images(images, "x")
        count, own = len(images), np.arange(len(images))
        if mode == "elem":
            draw_of = own
        else:
            draw_of = np.zeros_like(own) if mode == "batch" else np.minimum(own, own[::-1])
        lambdas, cuts, boxes = (part[draw_of] for part in self._draw(draw_of.max() + 1, images))

        # The labels come first: if they are refused, the images are still as they were.
        check_rows("target", as_labels("target", target), count)
        smoothing = (self.label_smoothing, self.multi_label)
        labels = mixup_target(target, self.num_classes, torch.from_numpy(lambdas), *smoothing)
        shape, partners = tuple(images.shape[1:]), ordered_partners("flip", count, images.device)

        def table(values: np.ndarray) -> Tensor:
            return sent(torch.from_numpy(values), images.device)

        weights, in_place = table(lambdas), not images.requires_grad
        kinds: list[Program] = [[Mix(shape, _BLEND, partners, weights, None)]] * (not cuts.all())
        kinds += [[Mix(shape, _CUT, partners, weights, table(boxes))]] if cuts.any() else []
        program = [Branch(shape, table(cuts.astype(int)), kinds, True)] if kinds[1:] else kinds[0]
        mixed = run(program, Batch(images, overwrite=in_place), images.dtype).images
        mixed = convert(mixed, images.dtype)
        return images.copy_(mixed) if in_place and mixed is not images else mixed, labels

    def _draw(self, count: int, images: Tensor) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each draw's λ, whether it cuts, and its box (2, 2), which is empty if it does not."""
        boxes = np.zeros((count, 2, 2), np.int64)
        if not self.mixup_enabled:
            return np.ones(count), np.zeros(count, bool), boxes
        if self.mixup_alpha <= 0 and self.cutmix_alpha <= 0:
            raise InvalidArgumentError(
                "mixup_alpha and cutmix_alpha are both 0. Raise one, pass cutmix_minmax, or set "
                "mixup_enabled to False."
            )
        has_both = self.mixup_alpha > 0 and self.cutmix_alpha > 0
        cuts = np.random.random(count) < (self.switch_prob if has_both else self.cutmix_alpha > 0)
        alphas = np.where(cuts, self.cutmix_alpha, self.mixup_alpha)
        mixes = np.random.random(count) < self.mix_prob
        lambdas = np.where(mixes, np.random.beta(alphas, alphas), 1.0)
        cuts &= mixes
        if not cuts.any():
            return lambdas, cuts, boxes
        if images.ndim < 3:
            raise InvalidImageSizeError(
                f"x has shape {tuple(images.shape)}, and CutMix needs a height and a width."
            )
        sides = np.array(images.shape[-2:])
        boxes[cuts] = self._boxes(lambdas[cuts], sides)
        if self.correct_lam or self.cutmix_minmax is not None:
            lambdas = np.where(cuts, 1 - np.diff(boxes)[..., 0].prod(1) / sides.prod(), lambdas)
        return lambdas, cuts, boxes

    def _boxes(self, lambdas: np.ndarray, sides: np.ndarray) -> np.ndarray:
        shape = (len(lambdas), 2)
        if self.cutmix_minmax is None:
            lengths = (np.sqrt(1 - lambdas)[:, None] * sides).astype(np.int64)
            starts = np.random.randint(0, sides, shape) - lengths // 2
        else:
            least, past_most = ((sides * share).astype(np.int64) for share in self.cutmix_minmax)
            lengths = np.random.randint(least, np.maximum(past_most, least + 1), shape)
            starts = np.random.randint(0, sides - lengths + 1)
        return np.stack([starts, starts + lengths], 2).clip(0, sides[:, None])
