"""A worker's shared memory is reused, and never while anybody can see it."""

import os

import pytest
import torch
from torch.utils.data import DataLoader

import exactaug as ea

ITEMS = [torch.full((1, 8 + number % 2, 8), float(number)) for number in range(80)]


def loader(**options):
    collate = ea.collate("Resize((256, 256), interpolation='nearest')")
    return DataLoader(ITEMS, 4, num_workers=1, collate_fn=collate, **options)


@pytest.mark.slow
@pytest.mark.parametrize("strategy", sorted(torch.multiprocessing.get_all_sharing_strategies()))
def test_whatever_is_kept_of_a_batch_stays_as_it_was(strategy):
    before = torch.multiprocessing.get_sharing_strategy()
    torch.multiprocessing.set_sharing_strategy(strategy)
    try:
        kept = [
            batch[:, 0, 0, 0].numpy() if number % 3 else batch[:, 0, 0, 0].tolist()
            for number, batch in enumerate(loader())
        ]
    finally:
        torch.multiprocessing.set_sharing_strategy(before)
    assert [value for each in kept for value in each] == list(range(80))


@pytest.mark.skipif(not hasattr(os, "memfd_create"), reason="Linux alone reuses segments")
def test_batches_that_are_let_go_share_a_few_segments():
    files = [os.fstat(batch.untyped_storage()._get_shared_fd()).st_ino for batch in loader()]
    assert len(set(files)) <= 6 < len(files)
