"""Pretrained timm networks, by name or from a folder."""

import copy
import hashlib
import json
import math
import os
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate

from .._core.checks import integer
from .._core.errors import InvalidArgumentError, InvalidFileError, InvalidImageSizeError
from .._core.tensors import convert, to_grey
from .._stages.base import Stage
from .._stages.pipeline import standardises

DINOV2_SIDE = 168
"""DINOv2 ends its training at 518 pixels, which takes over ten times as long. Chosen by the section
`sizes` of benchmarks/photographs.py."""
LARGEST_SIZE = 2048
_FILES = "config.json", "model.safetensors"


class Imprint(NamedTuple):
    """What a model keeps of its backbone: a digest of the architecture and the weights' file, and
    how the input is normalised and scaled."""

    fingerprint: str
    mean: list[float]
    std: list[float]
    size: int | None = None


class Backbone(nn.Module):
    """A frozen timm network that takes grey or RGB intensities from 0 to 1, or uint8.

    It normalises its input itself, so leave `Normalize` out of the pipeline. Its attribute
    `input_size` is the side, or the height and width, that files are read at: `size`, or what it
    was trained on, or 168 for DINOv2.

    Args:
        name: A Hugging Face name such as "timm/resnet18.a1_in1k", a timm name, or a folder that
            holds `config.json` and `model.safetensors`. A name may end in "@" and a revision: a
            commit, a tag or a branch. Only safetensors weights are read.
        classifier: Whether it keeps its classifier, and returns logits in place of pooled features.
        size: It scales its input to as many pixels as a square of this side has. By default it
            takes images as they come. A vision transformer rounds their sides to whole patches.
    """

    mean: Tensor
    std: Tensor
    size: int | None = None
    _imprint: tuple | None = None  # a plain tuple, so that a pickle names no private class

    def __init__(
        self, name: str | os.PathLike[str], *, classifier: bool = False, size: int | None = None
    ) -> None:
        super().__init__()
        self.size = None if size is None else integer("size", size, 1, LARGEST_SIZE)
        self.name, self.classifier = full_name(name), classifier
        self.network, fingerprint = _load(self.name)
        settings = self.network.pretrained_cfg
        if not classifier:
            self.network.reset_classifier(0)
        channels, height, width = settings["input_size"]
        self.input_size: int | tuple[int, int] = height if height == width else (height, width)
        if self.size or (height == 518 and "dinov2" in settings.get("architecture", "")):
            self.input_size = self.size or DINOV2_SIDE
        for statistic in ("mean", "std"):
            values = torch.tensor(settings[statistic], dtype=torch.float32)
            # A network made for other channels may still list those of RGB.
            values = values if len(values) == channels else values.mean().repeat(channels)
            self.register_buffer(statistic, values[:, None, None])
        self.requires_grad_(False).eval()
        statistics = self.mean.flatten().tolist(), self.std.flatten().tolist()
        self._imprint = fingerprint, *statistics, self.size

    def _become(self, fitted: Imprint) -> None:
        """The backbone that a model was fitted on, whatever its settings now say of the input."""
        is_same = self._imprint and self._imprint[0] == fitted.fingerprint
        if not is_same or len(fitted.mean) != len(self.mean):
            raise InvalidFileError(
                f"The backbone {self.name} has changed since this model was fitted on it. Put the "
                "old one back, or fit the model again."
            )
        self.mean, self.std = (self.mean.new_tensor(each)[:, None, None] for each in fitted[1:3])
        self.size, self._imprint = fitted.size, tuple(fitted)

    def _for(self, height: int, width: int) -> "Backbone":
        """A twin with the same weights, whose network takes what becomes of such images."""
        sides = self._sides(height, width)
        if not _patch_of(self.network) or sides == tuple(self.network.patch_embed.img_size):
            return self
        # timm resamples the position embedding for good, so a twin must keep the original whole.
        twin = copy.deepcopy(self, {id(each): each for each in self.parameters()})
        twin.network.set_input_size(img_size=sides)
        for each in set(twin.parameters()) - set(self.parameters()):
            each.requires_grad_(False)
        return twin

    def _sides(self, height: int, width: int) -> tuple[int, int]:
        """Those at which the network sees such an image."""
        zoom = self.size / math.sqrt(height * width) if self.size else 1
        patch = _patch_of(self.network)
        if patch and zoom == 1 and (height, width) == tuple(self.network.patch_embed.img_size):
            return height, width
        down, across = patch or (1, 1)
        rows, columns = round(height * zoom / down), round(width * zoom / across)
        return max(rows, 1) * down, max(columns, 1) * across

    def forward(self, images: Tensor) -> Tensor:
        """The pooled features (B, D), or with `classifier` the logits.

        Args:
            images: A grey or RGB batch (B, C, H, W), as floats from 0 to 1 or as uint8.
        """
        if not images.is_floating_point():
            images = convert(images, self.mean.dtype)
        if images.ndim == 4 and (images.shape[1], len(self.mean)) == (3, 1):
            images = to_grey(images)
        if images.ndim != 4 or images.shape[1] not in (1, len(self.mean)):
            raise InvalidImageSizeError(
                f"{self.name} got a batch of shape {tuple(images.shape)}. Pass grey or RGB images."
            )
        network, sides = self._for(*images.shape[2:]).network, self._sides(*images.shape[2:])
        if sides != images.shape[2:]:
            images = interpolate(images, sides, mode="bilinear", antialias=True)
        try:
            return network((images - self.mean) / self.std)
        except AssertionError as error:  # how timm's other transformers refuse another size
            size = self.input_size
            height, width = (size, size) if isinstance(size, int) else size
            raise InvalidImageSizeError(
                f"{self.name} cannot take images of {images.shape[2]}×{images.shape[3]}. "
                f"Resize them to {height}×{width}."
            ) from error


def _patch_of(network: Any) -> tuple[int, int] | None:
    """The size of a patch, for a transformer that can take any number of them."""
    is_flexible = hasattr(network, "set_input_size") and hasattr(network, "pos_embed")
    is_plain = is_flexible and type(network.patch_embed).__name__ == "PatchEmbed"
    return network.patch_embed.patch_size if is_plain else None


def is_downloaded(name: str) -> bool:
    from huggingface_hub import try_to_load_from_cache

    repository, revision = _on_the_hub(name)
    found = [try_to_load_from_cache(repository, file, revision=revision) for file in _FILES]
    return all(isinstance(path, str) for path in found)


def _on_the_hub(name: str) -> tuple[str, str | None]:
    """The repository that a name stands for, and the revision if it gives one."""
    import timm

    repository, _, revision = name.removeprefix("hf-hub:").removeprefix("hf_hub:").partition("@")
    if "/" not in repository:
        known: Any = timm.get_pretrained_cfg(repository, allow_unregistered=False)
        repository = known.hf_hub_id
    return repository, revision or None


def full_name(name: str | os.PathLike[str]) -> str:
    """A folder's name is made absolute, so that a saved model finds it from anywhere."""
    return str(Path(name).resolve()) if os.path.isdir(name) else os.fspath(name)


def without_revision(name: str) -> str:
    """A `full_name` as people read it. An "@" in a folder's path belongs to that path."""
    return name if os.path.isabs(name) else name.partition("@")[0]


def _load(name: str) -> tuple[Any, str]:
    """The network and its fingerprint.

    timm builds the network and loads its weights, but from the one file named here: left to
    itself it would fall back to pickles."""
    import timm
    from huggingface_hub import hf_hub_download
    from timm.models._hub import load_model_config_from_path

    try:
        if Path(name).is_dir():
            paths = [str(Path(name, file)) for file in _FILES]
        else:
            repository, revision = _on_the_hub(name)
            # What is at hand needs no connection, and must stay what models were fitted on.
            at_hand = is_downloaded(name)
            paths = [
                hf_hub_download(repository, file, revision=revision, local_files_only=at_hand)
                for file in _FILES
            ]
        settings, architecture, arguments = load_model_config_from_path(Path(paths[0]).parent)
        if not timm.is_model(architecture) or ":" in architecture:
            raise ValueError(f"timm has no architecture {architecture!r}")
        settings |= {"source": None, "file": paths[1], "custom_load": False}
        arguments = {key: each for key, each in arguments.items() if not _loads_weights(key)}
        if not os.path.isfile(paths[1]):
            raise ValueError("it has no model.safetensors")
        with open(paths[1], "rb") as file:
            digest = hashlib.file_digest(file, "sha256")
        digest.update(json.dumps([architecture, arguments], sort_keys=True).encode())
        with torch.random.fork_rng([]):
            network = timm.create_model(
                architecture, pretrained=True, pretrained_cfg=settings, **arguments
            )
        return network, digest.hexdigest()
    except Exception as error:  # the hub, timm and safetensors each have errors of their own
        cause = (str(error).strip() or type(error).__name__).splitlines()[0]
        raise InvalidFileError(
            f"Cannot load the backbone {name!r}: {cause[:200]}. Pass a timm name such as "
            "timm/resnet18.a1_in1k, or a folder with config.json and model.safetensors."
        ) from error


def _loads_weights(argument: str) -> bool:
    return argument.startswith(("pretrained", "checkpoint"))


def refuse_normalising_twice(stage: Stage) -> None:
    if standardises(stage):
        raise InvalidArgumentError(
            "The backbone takes intensities from 0 to 1 and normalises them itself. Leave "
            "Normalize out of the pipeline."
        )
