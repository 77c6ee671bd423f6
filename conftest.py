import os
from pathlib import Path

import pytest
import torch
from support import RESNET

import exactaug as ea

# Triton reads this when it is first imported, which torchvision may cause.
if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"


@pytest.fixture(autouse=True)
def _seeded_with_names_for_doctests(doctest_namespace):
    torch.manual_seed(0)
    doctest_namespace.update(ea=ea, torch=torch)


@pytest.fixture(scope="session")
def resnet_folder():
    """The backbone's two files, from the Hugging Face hub or its cache."""
    from huggingface_hub import hf_hub_download

    try:
        paths = [hf_hub_download(RESNET, name) for name in ("config.json", "model.safetensors")]
    except OSError as error:
        pytest.skip(f"{RESNET} cannot be downloaded: {error}")
    return Path(paths[0]).parent
