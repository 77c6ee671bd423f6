"""Past the decoder: pixels from a cache, and the many views of self-supervised training.

The flowers are JPEG files with colour at full resolution (4:4:4). They are also saved again with
it halved on both axes (4:2:0), as most photographs are, which decodes sooner.
"""

import io
import os
import shutil
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import photograph_peers as peers
import torch
from harness import isolated, machine, publish, race, resident, table, target, timed
from photographs import BATCH, OURS, TITLES, each_of, epoch, files, for_each, lead
from PIL import Image
from torch.utils.data import DataLoader
from view_peers import with_albumentations, with_lightly
from view_recipes import VIEWS, our_views

import exactaug as ea

KINDS = ("4:4:4", "4:2:0")
MANY = 100_000
TARGETS = {
    "plain": [
        ("cached", "albumentations", 5, 8),
        ("cached", "albumentations, decoded", 2.5, 4),
        ("filling", "files", 1 / 1.3, 1 / 1.1),
    ],
    "modern": [("cached", "timm", 5, 9)],
    "SimCLR's two views": [("files", "{best}", 1.5, 2)],
    "DINO's ten views": [("files", "{best}", 1.7, 3)],
}


def saved(kind: str, folder: str) -> list[tuple[Path, int]]:
    paths = []
    for number, data in enumerate(files()):
        paths.append(path := Path(folder, f"{number}.jpg"))
        if kind == KINDS[0]:
            path.write_bytes(data)
        else:
            Image.open(io.BytesIO(data)).save(path, quality=90, subsampling=kind)
    return [(path, number) for number, path in enumerate(paths)]


def from_paths(peer: Any, items: list[Any]) -> Any:
    return peer([(path.read_bytes(), label) for path, label in items])


def contest(work: str, items: list[Any], folder: str) -> dict[str, tuple[Any, list[Any]]]:
    """Each runner's collate function and its items."""
    aug = our_views(work) if work in VIEWS else OURS[work]
    if work in VIEWS:
        others = {"albumentations": with_albumentations(work), "lightly": with_lightly(work)}
    else:
        others = {"timm": peers.of_timm(work)}
        others |= {"albumentations": peers.of_albumentations(work)} if work == "plain" else {}
    found: dict[str, Any] = {
        "files": (ea.collate(aug), items),
        "cached": (ea.collate(aug, cache=ea.PixelCache(folder)), items),
    }
    for name, peer in others.items():
        found[name] = partial(from_paths, peer), items
        found[f"{name}, decoded"] = peer, [(peer.decode(p.read_bytes()), at) for p, at in items]
    return found


def one_thread(kind: str) -> list[list[Any]]:
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        items = saved(kind, folder)
        for work in ("plain", "modern", *VIEWS):
            runners = contest(work, items[: BATCH if work in VIEWS else None], folder)
            calls = {name: partial(epoch, *runner) for name, runner in runners.items()}
            if work == "plain":
                calls["filling"] = partial(filling_epoch, items, Path(folder, "filled"))
            times = for_each(calls, len(runners["files"][1]))
            names = [name for name in ("albumentations", "timm", "lightly") if name in times]
            best = min(names, key=lambda name: times[name].median)

            def ratio(ours: str, theirs: str, times: Any = times) -> float:
                return lead(times | {"exactaug": times[ours]}, theirs)

            title, decoded = f"{TITLES.get(work, work)}, {kind}", f"{best}, decoded"
            slower = [f"{name} {times[name]}" for name in names if name != best]
            rows.append([title, times["files"], times["cached"], f"{best} {times[best]}"])
            rows[-1] += [times[decoded], "".join(slower)]
            for ours, theirs, must, aim in TARGETS[work]:
                theirs = theirs.format(best=best)
                target(f"{title}: {ours} against {theirs}", ratio(ours, theirs), must, aim)
            if work == "plain":
                rows.append([f"The same in the epoch that fills it, {kind}", "", times["filling"]])
                rows[-1] += [""] * 3
    return rows


def filling_epoch(items: list[Any], folder: Path) -> None:
    """A new folder each time, so that no deleting is timed."""
    cache = ea.PixelCache(folder / str(time.time_ns()))
    epoch(ea.collate(OURS["plain"], cache=cache), items)


def with_workers(kind: str, workers: int = 2) -> list[list[Any]]:
    options = {
        "num_workers": workers,
        "multiprocessing_context": "fork",
        "persistent_workers": True,
    }
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        items = saved(kind, folder)
        for work in ("plain", "modern", *VIEWS):
            runners = contest(work, items * (2 if work in VIEWS else 8), folder)
            calls: dict[str, Callable[[], Any]] = {
                name: partial(each_of, len, DataLoader(its, BATCH, collate_fn=each, **options))
                for name, (each, its) in runners.items()
                if name in ("files", "cached", "timm" if work == "modern" else "albumentations")
            }
            calls["threads"] = partial(epoch, *runners["files"])
            count = len(runners["files"][1])
            rates = [f"{count / each.median:,.0f}" for each in race(calls, 2).values()]
            rows.append([f"{TITLES.get(work, work)}, {kind}", *rates])
    return rows


def many_files() -> str:
    """Links to one small photograph: each is an entry of its own."""
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder:
        Image.open(io.BytesIO(files()[0])).resize((128, 96)).save(first := f"{folder}/first.jpg")
        paths = [f"{folder}/{number}.jpg" for number in range(MANY)]
        for path in paths:
            os.symlink(first, path)
        collate = ea.collate("ResizedCrop(32)", cache=ea.PixelCache(f"{folder}/cache"))
        epoch(collate, paths[: 10 * BATCH])
        before, free = resident(), shutil.disk_usage(folder).free
        filling, reading = (timed(partial(epoch, collate, paths))[1] for _ in range(2))
        rise, used = 1e3 * (resident() - before), (free - shutil.disk_usage(folder).free) / 1e9
    growth = f"grows by {rise:.0f} MB" if rise > 0 else "does not grow"
    return (
        f"With {MANY:,} files of 128×96 pixels, cropped to 32×32 on one thread, the first epoch "
        f"takes {filling:.0f} s and the second {reading:.0f} s. The cache takes {used:.1f} GB, and "
        f"the process's memory {growth}."
    )


def main() -> None:
    header = ["CPU time an image", "From files", "Cached", "Fastest peer, from files"]
    header += ["That peer, decoded", "Next peer, from files"]
    times = table(header, [row for kind in KINDS for row in isolated(one_thread, kind)[0]])
    header = ["Images a second, 2 workers", "From files", "Cached", "Fastest peer", "Ours, threads"]
    rates = table(header, [row for kind in KINDS for row in isolated(with_workers, kind)[0]])
    packages = machine("numba", "timm", "albumentations", "lightly")
    publish("views", packages, times, rates, isolated(many_files)[0])


if __name__ == "__main__":
    main()
