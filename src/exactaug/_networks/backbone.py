"""Pretrained timm networks, by name or from a folder."""

import json
import os
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from .._errors import InvalidFileError, InvalidImageSizeError, require, warn
from .._stages.base import Stage
from .._stages.pipeline import normalises


class Backbone(nn.Module):
    """A frozen timm network that takes grey or RGB intensities from 0 to 1.

    `name` is a Hugging Face name such as "timm/resnet18.a1_in1k", a timm name, or a folder that
    holds `config.json` and `model.safetensors`. It returns pooled features or, with `classifier`,
    logits. It normalises its input itself, so leave `Normalize` out of the pipeline. Only
    safetensors weights are read.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, name: str | os.PathLike[str], *, classifier: bool = False) -> None:
        super().__init__()
        self.name, self.classifier = full_name(name), classifier
        self.network, settings = _load(self.name)
        if not classifier:
            self.network.reset_classifier(0)
        self.input_size: int = settings["input_size"][-1]
        self.register_buffer("mean", torch.tensor(settings["mean"])[:, None, None])
        self.register_buffer("std", torch.tensor(settings["std"])[:, None, None])
        self.requires_grad_(False).eval()

    def forward(self, images: Tensor) -> Tensor:
        if images.ndim != 4 or images.shape[1] not in (1, len(self.mean)):
            raise InvalidImageSizeError(
                f"{self.name} got a batch of shape {tuple(images.shape)}. Pass grey or RGB images."
            )
        try:
            return self.network((images - self.mean) / self.std)
        except AssertionError as error:  # how timm's transformers refuse another size
            raise InvalidImageSizeError(
                f"{self.name} cannot take images of {images.shape[2]}×{images.shape[3]}. "
                f"Resize them to {self.input_size}×{self.input_size}."
            ) from error


def full_name(name: str | os.PathLike[str]) -> str:
    """A folder's name is made absolute, so that a saved model finds it from anywhere."""
    return str(Path(name).resolve()) if os.path.isdir(name) else os.fspath(name)


def _load(name: str) -> tuple[Any, dict[str, Any]]:
    """timm's own loader falls back to pickled weights, so the two files are read here."""
    timm = require("timm", "backbones")
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file

    try:
        if Path(name).is_dir():
            paths = [str(Path(name, file)) for file in ("config.json", "model.safetensors")]
        else:
            repository = name.removeprefix("hf-hub:").removeprefix("hf_hub:")
            if "/" not in repository:
                repository = timm.get_pretrained_cfg(name, allow_unregistered=False).hf_hub_id
            paths = [
                hf_hub_download(repository, file) for file in ("config.json", "model.safetensors")
            ]
        config = json.loads(Path(paths[0]).read_text(encoding="utf-8"))
        architecture, settings = config["architecture"], config.get("pretrained_cfg", config)
        if not timm.is_model(architecture) or ":" in architecture:
            raise ValueError(f"timm has no architecture {architecture!r}")
        arguments = {k: v for k, v in config.get("model_args", {}).items() if not _loads_weights(k)}
        with torch.random.fork_rng([]):
            network = timm.create_model(
                architecture, **{"num_classes": config["num_classes"], **arguments}
            )
        network.load_state_dict(load_file(paths[1]))
    except Exception as error:  # the hub, timm and safetensors each have errors of their own
        cause = (str(error).strip() or type(error).__name__).splitlines()[0]
        raise InvalidFileError(
            f"Cannot load the backbone {name!r}: {cause[:200]}. Pass a timm name such as "
            "timm/resnet18.a1_in1k, or a folder with config.json and model.safetensors."
        ) from error
    return network, settings


def _loads_weights(argument: str) -> bool:
    return argument.startswith(("pretrained", "checkpoint"))


def warn_of_normalising_twice(stage: Stage) -> None:
    if normalises(stage):
        warn("The backbone normalises its input itself, so leave Normalize out of the pipeline.")
