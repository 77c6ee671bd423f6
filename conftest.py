import gc
import multiprocessing
import os
from pathlib import Path

import pytest
import torch
from support import RESNET

import exactaug as ea
from exactaug._cli.commands import main

# Triton reads this when it is first imported, which torchvision may cause.
if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"


def pytest_configure(config):
    # The workers inherit this. Threads of torch and BLAS would spin on each other's cores.
    if config.getoption("numprocesses"):
        os.environ.update(OMP_NUM_THREADS="1", OMP_WAIT_POLICY="PASSIVE")
        # Freed memory that glibc gives back must be faulted in again, page by page.
        os.environ.update(MALLOC_MMAP_THRESHOLD_=str(2**25), MALLOC_TRIM_THRESHOLD_=str(2**28))
    gc.set_threshold(100_000)  # imports and compilers make millions of objects, and free few


def pytest_collection_finish():
    gc.freeze()  # or every full collection walks all that torch, timm and SciPy have imported


def pytest_sessionfinish():
    # A loader that is collected in a cycle waits five seconds for each of its persistent workers.
    for worker in multiprocessing.active_children():
        worker.terminate()


@pytest.fixture
def several_threads():
    """For the tests that are large enough for a kernel to split its work."""
    before = torch.get_num_threads()
    torch.set_num_threads(max(before, 2))
    yield
    torch.set_num_threads(before)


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


@pytest.fixture
def run(capsys, tmp_path, monkeypatch, request):
    """The command, in an empty folder. It gives what was printed, or the one line of a failure."""
    monkeypatch.chdir(tmp_path)

    def call(*arguments, fails=False):
        names_none = arguments[:1] in (("fit",), ("report",)) and not {
            "--features",
            "--backbone",
        } & set(arguments)
        if names_none and request.node.get_closest_marker("on_pixels"):
            arguments += ("--features", "pixels")
        code = main([str(argument) for argument in arguments])
        out, error = capsys.readouterr()
        assert bool(code) == fails, error
        assert not fails or error.count("exactaug: ") == 1 == len(error.splitlines())
        return error if fails else out

    return call
