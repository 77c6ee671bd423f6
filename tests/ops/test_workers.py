"""What reaches a running worker of the changes to a pipeline, and what does not."""

import copy
import multiprocessing
import pickle
import threading

import pytest
import torch
from support import run_python
from torch.utils.data import DataLoader

import exactaug as ea
from exactaug._ops.workers.board import Board

ONES = [torch.ones(1, 4, 4)] * 2
FORK = multiprocessing.get_context("fork")


def times(factor):
    return ea.Brightness((factor, factor))


def started(collate, data=ONES, start="fork"):
    """A loader of one batch, whose worker is running."""
    if isinstance(collate, torch.nn.Module):
        collate = ea.collate(collate)
    options = {"persistent_workers": True, "multiprocessing_context": start, "timeout": 60}
    loader = DataLoader(data, 2, collate_fn=collate, num_workers=1, **options)
    list(loader)
    return loader


def factor(loader):
    (batch,) = loader
    return (
        [view.mean().item() for view in batch] if isinstance(batch, list) else batch.mean().item()
    )


def test_every_change_to_a_list_of_stages_arrives():
    aug = ea.Compose([times(2)])
    loader = started(aug)
    aug.stages.append(times(3))
    assert factor(loader) == 6
    aug.stages[0] = times(5)
    assert factor(loader) == 15
    aug.stages.insert(0, times(7))
    assert factor(loader) == 105
    aug.stages.pop(1)
    assert factor(loader) == 21
    aug.stages += [times(2)]
    assert factor(loader) == 42
    del aug.stages[:2]
    assert factor(loader) == 2


@pytest.mark.slow
@pytest.mark.parametrize(
    "opened", [copy.copy, copy.deepcopy, lambda aug: pickle.loads(pickle.dumps(aug))]
)
def test_a_copy_is_followed_apart_from_its_original(opened):
    original = ea.OneOf([times(2)])
    twin = opened(original)
    loaders = [started(original), started(twin)]
    original.stages[0] = times(3)
    assert [factor(each) for each in loaders] == [3, 2]
    twin.stages[0] = times(5)
    assert [factor(each) for each in loaders] == [3, 5]


def test_a_changed_list_is_checked_and_configured():
    aug = ea.OneOf([times(2)])
    aug.stages.append(times(3))
    torch.manual_seed(0)
    assert aug(torch.ones(64, 1, 2, 2)).unique().tolist() == [2, 3]
    aug.weights = (0, 1)
    with pytest.raises(ea.ExactAugError, match="weights"):
        del aug.stages[1]
    assert aug(ONES[0]).mean() == 3


@pytest.mark.slow
@pytest.mark.parametrize("start", ["fork", "forkserver"])
def test_shared_stages_stay_shared(start):
    old = times(2)
    first = ea.Compose([old, times(1)])
    second = ea.Maybe(old, 1)
    loader = started(ea.MultiView([first, second]), start=start)
    new = times(3)
    first[1] = new
    old.factor = (5, 5)
    assert factor(loader) == [15, 5]
    second.stage = new
    assert factor(loader) == [15, 3]
    new.factor = (7, 7)
    assert factor(loader) == [35, 7]


def test_arguments_that_are_only_valid_together_arrive_together():
    resize = ea.Resize(8, max_size=12)
    loader = started(resize)
    for size in (12, 16):
        resize.size = size
        resize.max_size = size * 3 // 2
    assert next(iter(loader)).shape[-1] == 16


def test_an_inherited_lambda_does_not_hold_up_what_is_beside_it():
    own = ea.Parametric(lambda images, gain: images * gain[:, None, None, None], (2, 2))
    aug = ea.Compose([own, times(1)])
    loader = started(aug)
    own.laws = ((3, 3),)
    aug[1] = times(5)
    assert factor(loader) == 15


def test_what_cannot_be_sent_troubles_only_the_workers_that_call_it_until_it_is_replaced():
    aug = ea.Compose([times(2)])
    loader = started(aug)
    unrelated = started(times(3))
    aug[0] = lambda images: images
    assert factor(unrelated) == 3
    with pytest.raises(ea.InvalidArgumentError, match="cannot be sent to a running worker"):
        factor(loader)
    aug[0] = times(5)
    assert factor(loader) == 5


@pytest.mark.slow
def test_a_training_worker_stays_in_training_mode():
    kept = times(2)
    aug = ea.Compose([kept])
    validation = ea.Compose([times(1)]).eval()
    loader = started(aug)
    aug.eval()
    kept.factor = (3, 3)
    aug[1:] = [ea.Maybe(times(5), 1)]
    validation[0] = kept
    assert factor(loader) == 15
    aug.train()
    aug.stages.append(times(7).eval())  # which is off on purpose
    assert factor(loader) == 15


def test_an_evaluating_worker_stays_in_eval_mode():
    spare = times(2)
    aug = ea.Compose([]).eval()
    loader = started(aug)
    aug.stages.append(spare)
    assert factor(loader) == 1
    aug.train()
    aug.stages.append(times(3))
    assert factor(loader) == 1


def test_an_assignment_during_a_batch_waits_for_the_next():
    has_begun = FORK.Event()
    has_assigned = FORK.Event()

    def wait(images):
        has_begun.set()
        assert has_assigned.wait(60)
        return images

    shared = times(2)
    views = ea.MultiView([ea.Compose([shared, wait]), shared])
    shared.register_forward_hook(lambda *_: None)  # so that each view calls it
    options = {"num_workers": 1, "multiprocessing_context": "fork"}
    batches = iter(DataLoader(ONES, collate_fn=ea.collate(views), **options))
    assert has_begun.wait(60)
    shared.factor = (3, 3)
    has_assigned.set()
    assert [[view.mean() for view in batch] for batch in batches] == [[2, 2], [3, 3]]


@pytest.mark.parametrize("use", ["members", "draw"])
def test_a_pipeline_is_followed_however_the_worker_uses_it(use):
    aug = ea.Compose([times(2)])

    def collate(items):
        images = torch.stack(items)
        if use == "members":
            return aug[0](images)
        return aug(images, params=aug.draw(images))

    loader = started(collate)
    aug[0] = times(3)
    assert factor(loader) == 3


def test_a_loader_that_never_ends_its_pass_gets_assignments():
    from timm.data.loader import MultiEpochsDataLoader

    aug = times(2)
    loader = MultiEpochsDataLoader(ONES, 2, collate_fn=ea.collate(aug), num_workers=1)
    assert factor(loader) == 2
    aug.factor = (3, 3)
    after_those_prefetched = [factor(loader) for _ in range(3)][-1]
    assert after_those_prefetched == 3


def rank(aug):
    loader = started(aug)
    aug.factor = (5, 5)
    assert factor(loader) == 5


@pytest.mark.slow
@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_a_ranks_workers_follow_the_rank(start):
    aug = times(2)
    loader = started(aug)
    for _ in range(3):
        aug.factor = (3, 3)
    process = multiprocessing.get_context(start).Process(target=rank, args=(aug,))
    process.start()
    process.join()
    assert process.exitcode == 0
    assert factor(loader) == 3


@pytest.mark.slow
def test_assignments_need_no_temporary_folder(tmp_path):
    code = """
import os, shutil, torch, exactaug as ea
aug = ea.Brightness((2, 2))
options = dict(num_workers=1, persistent_workers=True, multiprocessing_context="fork")
collate = lambda items: aug(items[0]).mean().item()
loader = torch.utils.data.DataLoader([torch.ones(1, 2, 2)], collate_fn=collate, **options)
list(loader)
shutil.rmtree(os.environ["TMPDIR"])
aug.factor = (3, 3)
print(*loader)
"""
    assert run_python("-c", code, TMPDIR=str(tmp_path), EXACTAUG_BACKEND="torch").strip() == "3.0"


def test_a_reader_never_gets_half_a_message():
    board = Board.create()
    messages = [bytes([number]) * (200_000 * number) for number in (1, 2, 3)]
    board.write(1, messages[0])

    def write():
        for number in range(2, 300):
            board.write(number, messages[number % 3])

    writer = threading.Thread(target=write)
    writer.start()
    while writer.is_alive():
        assert board.read() in messages
    assert board.counter[0] == 299
