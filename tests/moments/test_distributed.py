"""Two real gloo processes under torchrun. This file is also the script that they run."""

import gc
import os
import weakref
from contextlib import contextmanager

import pytest
import torch
import torch.distributed as dist
import torch.distributed.nn  # loaded later, by DDP, its default arguments would keep the group
from support import ROOT, digits, run_python
from torch import nn
from torch.testing import assert_close

import exactaug as ea


@pytest.mark.slow
def test_two_ranks():
    launcher = ("-m", "torch.distributed.run", "--nnodes=1", "--nproc-per-node=2")
    on_loopback = ("--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1")
    printed = run_python(
        *launcher, *on_loopback, __file__, PYTHONPATH=str(ROOT / "tests"), GLOO_SOCKET_IFNAME="lo"
    )
    assert printed.count("agrees") == 2


@contextmanager
def one_rank(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    dist.init_process_group(store=dist.HashStore(), rank=0, world_size=1)
    try:
        yield
    finally:
        dist.destroy_process_group()


def test_a_group_with_the_default_backend_works_on_the_cpu(monkeypatch):
    expected = ea.fit_linear(None, *digits(20), ridge=1.0)
    with one_rank(monkeypatch):
        found = ea.fit_linear(None, *digits(20), ridge=1.0, process_group=dist.group.WORLD)
    assert_close(found.weight, expected.weight)


@pytest.mark.slow
@pytest.mark.parametrize("features", [None, ea.Patches(filters=4)], ids=["pixels", "patches"])
@pytest.mark.parametrize("text", [None, "Rotate(5)", "CenterCrop(6), MixUp()"])
def test_a_fit_lets_go_of_its_group(monkeypatch, text, features):
    """A group that outlives `destroy_process_group` has threads that can abort Python's exit."""
    gc.disable()
    try:
        with one_rank(monkeypatch):
            group = weakref.ref(dist.group.WORLD)
            model = ea.fit_linear(text, *digits(60), features=features, process_group=group())
        assert group() is None
    finally:
        gc.enable()
    assert model.predict(digits(3)[0]).shape == (3, 10)


def check_fits(rank, group):
    images, labels = digits(150)
    images, labels = images[labels.argsort()] + 1e4, labels.sort().values
    for text in ("Rotate(10, padding_mode='border')", "HorizontalFlip(), CutMix()"):
        expected = ea.fit_linear(text, images, labels, ridge=1.0)
        for cut in (20, 0):  # the first shard lacks most classes, or is empty
            rows = slice(cut, None) if rank else slice(cut)
            found = ea.fit_linear(text, images[rows], labels[rows], ridge=1.0, process_group=group)
            assert_close(found.weight, expected.weight)
    stream = zip(images.split(9), labels.split(9), strict=True) if rank else iter(())
    found, expected = (
        ea.fit_linear(text, stream, process_group=group),
        ea.fit_linear(text, images, labels),
    )
    assert (found.ridge, found.cv_error) == pytest.approx((expected.ridge, expected.cv_error))
    pooled = ea.pooled_moments(text, images[rank::2], labels[rank::2], process_group=group)
    assert_close(pooled.cross_covariance, ea.pooled_moments(text, images, labels).cross_covariance)
    with pytest.raises(ea.ExactAugError, match="NaN" if rank else "Another rank"):
        ea.fit_linear(None, images * (torch.nan if rank else 1), labels, process_group=group)


def check_patches(rank, group):
    images, labels = digits(60)
    options = {"ridge": 0.1, "features": ea.Patches(filters=4)}
    for cut in (20, 0):  # the filters are those of the first shard that has any images
        rows = slice(cut, None) if rank else slice(cut)
        found = ea.fit_linear(None, images[rows], labels[rows], **options, process_group=group)
        patches = options["features"].fitted(images[: cut or None])
        expected = ea.fit_linear(None, images, labels, ridge=0.1, features=patches)
        assert_close(found.predict(images), expected.predict(images), rtol=0, atol=1e-4)


def check_data_parallel(rank):
    torch.manual_seed(0)
    images, labels = digits(8)
    model = nn.Sequential(nn.Flatten(), nn.Linear(64, 8), nn.Tanh(), nn.Linear(8, 10)).double()
    linear = nn.Sequential(nn.Flatten(), nn.Linear(64, 10)).double()
    for network, options in (
        (model, {"method": "quadrature", "views": 6, "chunk_size": 5}),
        (model, {"method": "taylor"}),
        (linear, {"method": "exact", "loss": "mse"}),
    ):
        aug, parameters = ea.Translate(1, 0), list(network.parameters())
        expected = torch.autograd.grad(
            ea.expected_loss(network, aug, images, labels, **options), parameters
        )
        parallel = nn.parallel.DistributedDataParallel(network)
        for _ in range(2):
            network.zero_grad()
            ea.expected_loss(parallel, aug, images[rank::2], labels[rank::2], **options).backward()
            assert_close([each.grad for each in parameters], list(expected))
        del parallel


def check_streams():
    draws = [torch.empty(8) for _ in range(2)]
    dist.all_gather(draws, ea.mixup(torch.ones(8, 2), None, generator=ea.RandomStream(0)).lambdas)
    assert not torch.equal(*draws)


if __name__ == "__main__":
    dist.init_process_group("gloo")
    check_fits(int(os.environ["RANK"]), dist.group.WORLD)
    check_patches(int(os.environ["RANK"]), dist.group.WORLD)
    check_data_parallel(int(os.environ["RANK"]))
    check_streams()
    print("agrees")
    world = weakref.ref(dist.group.WORLD)
    gc.collect()  # the tracebacks of the errors above hold the group
    dist.destroy_process_group()
    assert world() is None
