"""Clips, whose frames share a draw."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from ..._core.errors import (
    DimensionMismatchError,
    InvalidImageSizeError,
)
from ..._core.labels import check_label_rows, map_heads, map_tensors
from ..._core.tensors import Unstacked, marked, unmarked
from ..running.progress import Progress
from .calls import CallTargets
from .inputs import Input, Recipient
from .roles import stacked


class ClipInput(Input):
    """torchvision's `Video`: one clip (T, C, H, W) or a batch of them, as a batch of their frames.
    Labels are for the clips, masks and aligned tensors have the clips' first axes, and instances
    have a dict for each frame."""

    def __init__(self, video: Tensor, targets: CallTargets) -> None:
        self._lead = video.shape[:-3]
        """The axes in front of a frame's: (T,) or (B, T)."""
        self.frames = video.shape[-4]
        self._labels = targets.labels
        of_frames = targets._replace(
            labels=self._for_each_frame(targets.labels) if video.ndim > 4 else None,
            aligned=map_tensors(self._flattened, targets.aligned),
            masks=map_tensors(self._flattened, targets.masks),
        )
        super().__init__(self._flattened(video), of_frames, is_single=False)
        self.asked = video, targets

    def _for_each_frame(self, labels: Any) -> Any:
        if labels is None:
            return None
        check_label_rows(labels, self._lead[0])
        return map_heads(lambda _, head, __: head.repeat_interleave(self.frames, 0), labels, None)

    @property
    def has_plain_labels(self) -> bool:
        return self._labels is not None

    def _flattened(self, values: Tensor) -> Tensor:
        if values.shape[: len(self._lead)] != self._lead:
            raise DimensionMismatchError(
                f"A tensor of shape {tuple(values.shape)} stands beside a Video that begins with "
                f"{tuple(self._lead)}. Pass a mask or a picture for each frame."
            )
        return marked(unmarked(values).flatten(0, len(self._lead) - 1), values)

    def outputs(self, progress: Progress, dtype: torch.dtype) -> Any:
        found = super().outputs(progress, dtype)
        video, *others = found if isinstance(found, tuple) else (found,)
        labels = [] if self._labels is None else [self._labels]
        if self.targets.labels is not None:
            labels = [map_tensors(lambda head: head[:: self.frames].contiguous(), others.pop(0))]
        instances = [] if self.targets.instances is None else [others.pop()]
        video, *planes = self._as_clips([video, *others])
        beside = [*labels, *planes, *instances]
        return (video, *beside) if beside else video

    def _as_clips(self, nest: Any) -> Any:
        """A nest of batches of frames, with the clips' own first axes."""
        if isinstance(nest, Unstacked):
            starts = range(0, len(nest), self.frames)
            clips = Unstacked([stacked(nest[start : start + self.frames]) for start in starts])
            return clips if len(self._lead) > 1 else clips[0]
        if isinstance(nest, Tensor):
            return marked(unmarked(nest).unflatten(0, self._lead), nest)
        if isinstance(nest, Mapping):
            return {key: self._as_clips(each) for key, each in nest.items()}
        return nest and type(nest)(map(self._as_clips, nest))


def _stacked_clips(clips: Any) -> Any:
    if not isinstance(clips, (list, tuple)):
        return clips
    if len({getattr(each, "shape", None) for each in clips}) > 1:
        raise DimensionMismatchError("The clips differ in shape. Augment each in the data set.")
    return stacked(clips)


def read_clips(video: Any, pipeline: Recipient, targets: CallTargets) -> Input:
    """Mixing alone takes a batch of clips as it is, and may cut along time."""
    if not isinstance(video, Tensor):
        video, aligned, masks = map(_stacked_clips, (video, targets.aligned, targets.masks))
        targets = targets._replace(aligned=aligned, masks=masks)
    if video.ndim == 4 and pipeline._mixers():
        raise InvalidImageSizeError("A pipeline that mixes takes no single Video. Pass a batch.")
    is_whole = video.ndim > 4 and pipeline._takes_any_rank
    return Input(video, targets, False) if is_whole else ClipInput(video, targets)
