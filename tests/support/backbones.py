"""Tiny backbones with random weights, in folders."""

import json

import timm
import torch
from safetensors.torch import save_file


def write_backbone(folder, seed=0, mean=0.45):
    torch.manual_seed(seed)
    network = timm.create_model("test_resnet", zero_init_last=False)
    return _written(folder, network, {"architecture": "test_resnet"}, mean)


def write_transformer(folder):
    torch.manual_seed(0)
    name, sizes = "vit_tiny_patch16_224", {"depth": 1, "embed_dim": 24, "patch_size": 8}
    sizes |= {"img_size": 16, "global_pool": "avg"}
    config = {"architecture": name, "model_args": sizes}
    return _written(folder, timm.create_model(name, **sizes), config, 0.45)


def _written(folder, network, config, mean):
    save_file(network.state_dict(), folder / "model.safetensors")
    settings = {"input_size": [3, 16, 16], "mean": [mean] * 3, "std": [0.2] * 3}
    config["pretrained_cfg"] = settings | {"num_classes": 1000}
    (folder / "config.json").write_text(json.dumps(config))
    return folder
