"""Epochs and resumed runs, in a loader's workers and under torchrun."""

import copy
import io
import multiprocessing
import os
import pickle
import runpy

import pytest
import torch
from support import ROOT, run_python, seeded
from torch.utils.data import DataLoader, get_worker_info

import exactaug as ea

ONES = [torch.ones(1, 2, 2)] * 8


def loader(collate, workers=2, data=ONES, **options):
    options = {"timeout": 60, "multiprocessing_context": "fork", **options} if workers else {}
    return DataLoader(data, 2, collate_fn=collate, num_workers=workers, **options)


def factors(batches):
    return torch.cat([each[:, 0, 0, 0] for each in batches]).tolist()


def epochs(stream, numbers, workers=2, **options):
    batches, found = loader(ea.collate("Brightness(0.5)", generator=stream), workers, **options), []
    for number in numbers:
        stream.set_epoch(number)
        found.append(factors(batches))
    return found


@pytest.mark.slow
@pytest.mark.parametrize("workers", [0, 2])
def test_an_epochs_draws_depend_on_its_number_alone(workers):
    whole = epochs(ea.RandomStream(1), range(3), workers)
    assert len({each for epoch in whole for each in epoch}) == 24
    torch.manual_seed(99)
    resumed = epochs(ea.RandomStream(1), [2, 1, 1], workers, persistent_workers=True)
    assert resumed == [whole[2], whole[1], whole[1]]
    assert epochs(ea.RandomStream(2), [0], workers)[0] != whole[0]


class Gated(list):
    """A data set that gives its first batch, and then waits for `gate`."""

    def __init__(self, keeps_errors=False):
        super().__init__(ONES)
        self.gate = multiprocessing.get_context("fork").Event()
        self.keeps_errors = keeps_errors
        self.errors = []

    def __getitem__(self, index):
        assert index < 2 or self.gate.wait(60)
        if self.keeps_errors:
            try:
                raise OSError("a file is missing")
            except OSError as error:
                self.errors.append(error)  # whose traceback holds all that called this
        return ONES[index]


@pytest.mark.slow
@pytest.mark.parametrize("keeps_errors", [False, True])
@pytest.mark.parametrize("next_epoch", [3, 4])
def test_batches_queued_for_an_epoch_that_was_left_do_not_disturb_the_next(
    next_epoch, keeps_errors
):
    stream = ea.RandomStream(1)
    data = Gated(keeps_errors)
    collate = ea.collate("Brightness(0.5)", generator=stream)
    batches = loader(collate, 1, data, persistent_workers=True)
    stream.set_epoch(3)
    next(iter(batches))
    stream.set_epoch(next_epoch)
    data.gate.set()
    assert [factors(batches)] == epochs(ea.RandomStream(1), [next_epoch], 1)


@pytest.mark.slow
def test_setting_the_present_epoch_again_during_a_pass_repeats_no_draws():
    stream = ea.RandomStream(1)
    data = Gated()
    stream.set_epoch(3)
    batches = iter(loader(ea.collate("Brightness(0.5)", generator=stream), 1, data))
    first = next(batches)
    stream.set_epoch(3)
    data.gate.set()
    assert [factors([first, *batches])] == epochs(ea.RandomStream(1), [3], 1)


@pytest.mark.slow
def test_a_new_epoch_reaches_the_next_batch_of_a_running_pass():
    stream = ea.RandomStream(1)
    data = Gated()
    stream.set_epoch(3)
    batches = iter(loader(ea.collate("Brightness(0.5)", generator=stream), 1, data))
    next(batches)
    stream.set_epoch(4)
    data.gate.set()
    assert factors(batches) == epochs(ea.RandomStream(1), [4], 1)[0][:6]


class Resumable(list):
    def __init__(self, stream):
        super().__init__(ONES * 2)
        self.stream = stream

    def state_dict(self):
        return self.stream.state_dict()

    def load_state_dict(self, state):
        self.stream.load_state_dict(state)


@pytest.mark.slow
@pytest.mark.parametrize("epoch", [None, 3])
def test_a_state_that_is_loaded_in_a_worker_is_where_its_draws_go_on(epoch):
    stream = ea.RandomStream(1)
    if epoch:
        stream.set_epoch(epoch)
    augmented = ea.collate("Brightness(0.5)", generator=stream)

    def collate(items):
        return factors([augmented(items)]), stream.state_dict()

    def restore(_):
        get_worker_info().dataset.load_state_dict(states[2])

    whole, states = zip(*loader(collate, 1, Resumable(stream)), strict=True)
    resumed, _ = zip(*loader(collate, 1, Resumable(stream), worker_init_fn=restore), strict=True)
    assert resumed[:5] == whole[3:]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*set_vital")
@pytest.mark.parametrize(("workers", "stop"), [(0, 3), (2, 1), (2, 3)])
def test_torchdatas_loader_resumes_within_an_epoch(workers, stop):
    stateful = pytest.importorskip("torchdata.stateful_dataloader")

    def begin():
        stream = ea.RandomStream(1)
        batches = stateful.StatefulDataLoader(
            Resumable(stream),
            2,
            collate_fn=ea.collate("Brightness(0.5)", generator=stream),
            num_workers=workers,
            persistent_workers=workers > 0,
        )
        return stream, batches

    stream, batches = begin()
    stream.set_epoch(0)
    list(batches)
    stream.set_epoch(1)
    running = iter(batches)
    for _ in range(stop):
        next(running)
    checkpoint = copy.deepcopy(batches.state_dict())
    rest = factors([next(running) for _ in range(8 - stop)])
    stream.set_epoch(2)
    following = factors(batches)

    stream, batches = begin()
    stream.set_epoch(1)
    batches.load_state_dict(checkpoint)
    assert factors(batches) == rest
    stream.set_epoch(2)
    assert factors(batches) == following


def test_a_state_from_a_device_that_is_missing_is_kept_and_does_no_harm():
    stream = ea.RandomStream(0)
    of_a_gpu = [0, 0, "cuda:99", torch.arange(16, dtype=torch.uint8)]
    stream.load_state_dict({"seed": 5, "epoch": None, "generators": [of_a_gpu]})
    opened = pickle.loads(pickle.dumps(stream))
    aug = ea.Brightness(0.5)
    expected = aug(ONES[0], generator=ea.RandomStream(5))
    assert torch.equal(aug(ONES[0], generator=opened), expected)
    assert torch.equal(opened.state_dict()["generators"][0][3], of_a_gpu[3])


@pytest.mark.parametrize("epoch", [None, 3])
def test_the_state_resumes_a_loop_without_workers(epoch):
    stream, aug, images = ea.RandomStream(5), ea.Brightness(0.5), torch.stack(ONES)
    if epoch:
        stream.set_epoch(epoch)
    aug(images, generator=stream)
    torch.save(stream.state_dict(), file := io.BytesIO())
    (resumed := ea.RandomStream(0)).load_state_dict(
        torch.load(io.BytesIO(file.getvalue()), weights_only=True)
    )
    twins = resumed, pickle.loads(pickle.dumps(stream)), stream
    assert len({tuple(factors([aug(images, generator=each)])) for each in twins}) == 1
    with pytest.raises(ea.InvalidArgumentError, match="state_dict"):
        resumed.load_state_dict({"seed": 1})


class Drawing(list):
    """A data set that augments its own items."""

    def __init__(self, aug, generator):
        super().__init__(ONES)
        self.aug, self.generator = aug, generator

    def __getitem__(self, index):
        return self.aug(ONES[index], generator=self.generator or seeded(index))


@pytest.mark.slow
@pytest.mark.parametrize("persistent", [False, True])
@pytest.mark.parametrize("in_data", [False, True])
def test_a_generator_gives_each_worker_and_epoch_its_own_draws(persistent, in_data):
    def run():
        torch.manual_seed(0)
        aug, generator = ea.Brightness(0.5), seeded()
        collate, data = (
            (None, Drawing(aug, generator))
            if in_data
            else (ea.collate(aug, generator=generator), ONES)
        )
        batches = loader(collate, data=data, persistent_workers=persistent)
        return factors(batches) + factors(batches)

    assert len(set(first := run())) == 16
    assert run() == first


@pytest.mark.slow
def test_a_generator_that_is_made_for_one_item_is_left_as_it_is():
    data = Drawing(ea.Brightness(0.5), None)
    assert factors(loader(None, data=data)) == factors(loader(None, 0, data))


@pytest.mark.slow
@pytest.mark.parametrize(("start", "in_data"), [("fork", False), ("fork", True), ("spawn", False)])
def test_assignments_reach_persistent_workers(start, in_data):
    aug, stream = ea.parse("Brightness((2, 2)), Maybe(Brightness((3, 3)), 1)"), ea.RandomStream(0)
    twin = copy.deepcopy(aug)
    collate, data = (
        (None, Drawing(aug, stream)) if in_data else (ea.collate(aug, generator=stream), ONES)
    )
    batches = loader(collate, 1, data, persistent_workers=True, multiprocessing_context=start)
    assert set(factors(batches)) == {6}
    aug[1].stage.factor, twin[0].factor = (5, 5), (9, 9)
    assert set(factors(batches)) == {10}
    aug[0] = ea.Brightness((7, 7))
    assert set(factors(batches)) == {35}
    aug[0].factor = (4, 4)
    assert set(factors(batches)) == {20}
    aug.eval()
    assert set(factors(batches)) == {20}  # a running worker keeps its mode
    del aug.train()[1]
    aug[0].factor = 0.5
    stream.set_epoch(6)
    assert [factors(batches)] == epochs(ea.RandomStream(0), [6], 1)


def test_what_cannot_reach_a_persistent_worker_is_refused_there_alone():
    aug = ea.Compose([torch.neg])
    kept, fresh = (loader(ea.collate(aug), 1, persistent_workers=each) for each in (True, False))
    assert set(factors(kept)) == {-1}
    aug[0].fn = lambda x: 2 * x
    assert set(factors(fresh)) == {2}
    with pytest.raises(ea.InvalidArgumentError, match="cannot be sent to a running worker"):
        list(kept)


def each_rank():
    torch.distributed.init_process_group("gloo")
    torch.manual_seed(0)
    aug, stream = ea.Brightness(0.5), ea.RandomStream(0)
    kinds = [
        loader(ea.collate(aug, generator=each), persistent_workers=True)
        for each in (stream, seeded())
    ]
    stream.set_epoch(0)
    own = [factors(each) for each in kinds]
    torch.distributed.all_gather_object(both := [None, None], own)
    assert len(set(torch.tensor(both).flatten().tolist())) == 32
    assert epochs(ea.RandomStream(0), [0]) == own[:1]
    aug.factor = (factor := 2 + int(os.environ["RANK"]), factor)
    assert set(factors(kinds[0])) == {factor}
    torch.distributed.destroy_process_group()


@pytest.mark.slow
def test_under_torchrun_each_rank_has_its_own_draws_and_its_own_schedule():
    launcher = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"]
    on_loopback = ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    environment = {"PYTHONPATH": str(ROOT / "tests"), "GLOO_SOCKET_IFNAME": "lo"}
    # Each of the twelve workers would load the kernels, which have no part in the draws.
    run_python(*launcher, *on_loopback, __file__, **environment, EXACTAUG_BACKEND="torch")


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_the_example_resumes_with_the_same_batches_at_a_growing_size():
    whole, resumed = runpy.run_path(str(ROOT / "examples" / "resume.py"))["main"](epochs=3, stop=1)
    assert resumed == whole
    assert sorted({side for side, _ in whole}) == [16, 24, 32]
    assert len(set(whole)) == len(whole)


if __name__ == "__main__":
    each_rank()
