"""Backbones from folders that are laid out in unusual ways."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch

import exactaug as ea


@pytest.mark.parametrize(
    ("options", "shape"),
    [
        ({"img_size": (32, 48)}, (3, 32, 48)),
        ({"img_size": 32, "in_chans": 1}, (1, 32, 32)),
    ],
)
def test_a_backbone_whose_sizes_are_in_its_settings_alone(run, options, shape):
    import timm
    from timm.models._hub import save_for_hf

    sizes = {"depth": 1, "embed_dim": 12}
    network = timm.create_model("vit_tiny_patch16_224", **sizes, **options).eval()
    save_for_hf(network, "net", safe_serialization=True)
    config = json.loads(Path("net/config.json").read_text())
    Path("net/config.json").write_text(json.dumps(config | {"model_args": sizes}))
    backbone, images = ea.Backbone("net", classifier=True), torch.rand(2, *shape)
    expected = network((images - backbone.mean) / backbone.std)
    torch.testing.assert_close(backbone(images), expected)

    np.savez(
        "data.npz", x=np.random.default_rng(0).random((10, *shape[1:], 3)), y=np.arange(10) % 2
    )
    run("fit", "data.npz", "--backbone", "net")
    assert ea.LinearModel.load("model.safetensors").input_shape == (3, *shape[1:])

    Path("net/model.safetensors").unlink()
    torch.save(network.state_dict(), "net/pytorch_model.bin")
    with pytest.raises(ea.InvalidFileError, match=r"no model\.safetensors"):
        ea.Backbone("net")


def test_swin_weights_in_their_published_layout(tmp_path):
    import timm
    from safetensors.torch import load_file, save_file
    from timm.models._hub import save_for_hf

    sizes = {"img_size": 56, "embed_dim": 8, "depths": (1, 1), "num_heads": (1, 1)}
    network = timm.create_model("swin_tiny_patch4_window7_224", **sizes).eval()
    save_for_hf(network, tmp_path, model_args=sizes, safe_serialization=True)
    index = {"layers.0.blocks.0.attn.relative_position_index": torch.zeros(49, 49)}
    save_file(load_file(path := tmp_path / "model.safetensors") | index, tmp_path / "new")
    (tmp_path / "new").replace(path)
    backbone, images = ea.Backbone(tmp_path, classifier=True), torch.rand(2, 3, 56, 56)
    torch.testing.assert_close(backbone(images), network((images - backbone.mean) / backbone.std))
