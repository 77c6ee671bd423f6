"""Do `tune`'s pipelines help? The closed-form model and two networks, beside fixed pipelines.

`--results FILE` keeps each run, so that the work can be stopped and taken up again.
"""

import argparse
import json
import statistics
import time
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any

import convnet
import other_searches
import timm
import torch
from harness import (
    RESNET,
    Labelled,
    arrays,
    flowers,
    isolated,
    machine,
    publish,
    table,
    target,
    unscored_cifar,
)
from torch.nn.functional import cross_entropy, one_hot

import exactaug as ea

SEEDS, LABELS, STEPS = 5, 300, 400
FEATURES = ea.Patches(filters=24)
SETS = {
    "Digits": ("mnist", "Compose([])"),
    "Digits turned within ±90°": ("mnist", "Rotate(90)"),
    "CIFAR-10": ("cifar10_subset", "Compose([])"),
    "CIFAR-10, half upside down": ("cifar10_subset", "VerticalFlip()"),
    "Flowers at 32×32": ("flowers", "Compose([])"),
}
# The advice for networks was developed on those, so they give no figure for it.
NETWORK_SETS = {
    "Clothes": ("fashion", "Compose([])"),
    "Clothes turned within ±120°": ("fashion", "Rotate(120)"),
    "Clothes shifted by up to 5 pixels": ("fashion", "Translate(5)"),
    "Clothes, half upside down": ("fashion", "VerticalFlip()"),
    "Other CIFAR-10": ("unscored", "Compose([])"),
    "Other CIFAR-10, half upside down": ("unscored", "VerticalFlip()"),
}
FIXED = {
    "None": "Compose([])",
    "Crop and flip": "Crop({side}, 4), HorizontalFlip()",
    "TrivialAugment": "TrivialAugment()",
}
PIPELINES = [*FIXED, "Learnt"]
RECIPES = {
    "Crop and flip": "{crop}, HorizontalFlip()",
    "TrivialAugment": "{resize}TrivialAugment()",
    "All three": "{crop}, HorizontalFlip(), TrivialAugment()",
}
LEARNT, ADVISED = "`augmentation`", "`for_networks`"
SIDE, OF_A_CLASS, BATCH = 96, 10, 25
# The steps, and the highest learning rates of the pretrained layers and of the new one.
FINE_TUNINGS = {"60 steps": (60, 3e-4, 1e-2), "24 steps": (24, 2e-3, 2e-3)}
UNSEEN_OF_A_CLASS = 25
SEARCHES = {"Random search": other_searches.at_random, "Gradients": other_searches.by_gradients}
_arrays, _flowers = cache(arrays), cache(flowers)


def are_unseen(labels: torch.Tensor) -> torch.Tensor:
    """The first flowers of each class, as they are loaded. The search was developed on the others,
    which never test."""
    return one_hot(labels).cumsum(0)[range(len(labels)), labels] <= UNSEEN_OF_A_CLASS


def split(name: str, seed: int) -> tuple[Labelled, Labelled]:
    source, change = (SETS | NETWORK_SETS)[name]
    generator = torch.Generator().manual_seed(seed)
    if source == "flowers":
        images, labels = _flowers(32)
        order = torch.randperm(len(images), generator=generator)
        tested = order[are_unseen(labels)[order]][:100]
        trained = order[~torch.isin(order, tested)]
        parts = [(images[rows], labels[rows]) for rows in (trained, tested)]
    else:
        if source == "unscored":
            (images, labels), test = unscored_cifar()
        else:
            (images, labels), test = _arrays(source), _arrays(source, "test")
        trained = torch.randperm(len(images), generator=generator)[:LABELS]
        parts = [(images[trained], labels[trained]), (test[0][:1000], test[1][:1000])]
    train, test = ((ea.parse(change)(x / 255, None, generator), y) for x, y in parts)
    return train, test


def score(model: ea.LinearModel, test: Labelled) -> float:
    return 100 * float((model.predict(test[0]).argmax(1) == test[1]).float().mean())


def pipelines(name: str, seed: int) -> dict[str, Any]:
    (train, test), start = split(name, seed), time.process_time()
    found = ea.tune(*train, features=FEATURES, hold_out=0)
    run: dict[str, Any] = {
        "seconds": time.process_time() - start,
        "found": repr(found.augmentation),
    }
    stages = {key: ea.parse(text.format(side=train[0].shape[2])) for key, text in FIXED.items()}
    for key, stage in stages.items():
        stage(train[0])  # so that no compiling is timed
        start = time.process_time()
        model = ea.fit_linear(stage, *train, features=FEATURES)
        run["fit seconds"], run[f"model {key}"] = time.process_time() - start, score(model, test)
    run["model Learnt"] = score(found.model, test)
    return run


def small_network(name: str, seed: int) -> dict[str, Any]:
    train, test = split(name, seed)
    found, side = ea.tune(*train, features=FEATURES), train[0].shape[2]
    stages = {
        "None": ea.Compose([]),
        **recipes(f"Crop({side}, {round(side / 8)})", ""),
        LEARNT: found.augmentation,
        ADVISED: found.for_networks,
    }
    return {"found": repr(found.augmentation), "advised": repr(found.for_networks)} | {
        f"network {key}": convnet.accuracy(stage, train, test, STEPS, seed)
        for key, stage in stages.items()
    }


def resnet(name: str, seed: int) -> dict[str, Any]:
    """Crops are cut from a larger size."""
    (images, labels), (test_images, test_labels) = unscored_cifar()
    steps, *rates = FINE_TUNINGS[name]
    order = torch.randperm(len(images), generator=torch.Generator().manual_seed(seed))
    rows = torch.cat([order[labels[order] == k][:OF_A_CLASS] for k in labels.unique()])
    advised = ea.tune(ea.Resize(SIDE)(images[rows]), labels[rows], hold_out=0).for_networks
    images, test_images = ea.Resize(SIDE * 4 // 3)(images), ea.Resize(SIDE)(test_images)
    stages = recipes(f"ResizedCrop({SIDE})", f"Resize({SIDE}), ") | {ADVISED: advised}
    run: dict[str, Any] = {"advised": repr(advised)}
    for key, stage in stages.items():
        if key == ADVISED and repr(stage) == repr(stages["All three"]):
            run[f"network {key}"] = run["network All three"]  # the same seed gives the same run
            continue
        torch.manual_seed(seed)
        model = timm.create_model(RESNET.partition("/")[2], pretrained=True, num_classes=10)
        torch.nn.init.zeros_(model.to(memory_format=torch.channels_last).fc.weight)
        pretrained = [each for path, each in model.named_parameters() if not path.startswith("fc")]
        groups = [{"params": pretrained}, {"params": model.fc.parameters()}]
        optimiser = torch.optim.AdamW(groups, fused=True)
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, rates, total_steps=steps)
        normalise = ea.Normalize(model.pretrained_cfg["mean"], model.pretrained_cfg["std"])
        epochs = [rows[torch.randperm(len(rows))] for _ in range(steps * BATCH // len(rows))]
        for batch in torch.cat(epochs).split(BATCH):
            optimiser.zero_grad()
            cross_entropy(model(normalise(stage(images[batch] / 255))), labels[batch]).backward()
            optimiser.step()
            schedule.step()
        with torch.no_grad():
            scores = [model.eval()(normalise(part / 255)) for part in test_images.split(BATCH)]
        is_right = torch.cat(scores).argmax(1) == test_labels
        run[f"network {key}"] = 100 * float(is_right.float().mean())
    return run


def recipes(crop: str, resize: str) -> dict[str, Any]:
    return {key: ea.parse(text.format(crop=crop, resize=resize)) for key, text in RECIPES.items()}


def searches(name: str, seed: int, run: dict[str, Any]) -> dict[str, Any]:
    (train, test), found = split(name, seed), {}
    targets, seconds = (
        one_hot(train[1]).double(),
        run["seconds"] - run["fit seconds"],
    )
    for key, search in SEARCHES.items():
        stage = search(train[0], targets, seconds, seed)
        found[f"model {key}"] = score(ea.fit_linear(stage, *train, features=FEATURES), test)
        found[f"found by {key}"] = repr(stage)
    return found


def cell(values: list[float]) -> str:
    error = f" ± {statistics.stdev(values) / len(values) ** 0.5:.1f}" if values[1:] else ""
    return f"{statistics.mean(values):.1f}{error}"


def tabled(runs: dict[str, list[dict[str, Any]]], keys: list[str], title: str) -> tuple[str, Any]:
    """Over the runs that have all the `keys`, with the means for each set."""
    full = {name: [run for run in each if run.keys() >= {*keys}] for name, each in runs.items()}
    values = {
        name: [[run[key] for run in each] for key in keys] for name, each in full.items() if each
    }
    rows = [[name, len(columns[0]), *map(cell, columns)] for name, columns in values.items()]
    means = torch.tensor([list(map(statistics.mean, columns)) for columns in values.values()])
    rows += [["Mean", "", *[f"{each:.1f}" for each in means.mean(0).tolist()]]] * (len(rows) > 1)
    return table([title, "Seeds", *[key.partition(" ")[2] for key in keys]], rows), means


def report(runs: dict[str, list[dict[str, Any]]]) -> None:
    closed, means = tabled(runs, [f"model {key}" for key in PIPELINES], "Closed-form model")
    gains = means[:, 3] - means[:, 0]
    target("The least gain over no augmentation, in points", float(gains.min()), -0.5, -0.5)
    target("The mean gain", float(gains.mean()), 2, 2)
    publish("evidence", closed)
    if any("model Gradients" in run for each in runs.values() for run in each):
        keys = [f"model {key}" for key in ("Learnt", *SEARCHES)]
        publish("searches", tabled(runs, keys, "Closed-form model")[0])


def report_advice(runs: dict[str, list[dict[str, Any]]], part: str) -> None:
    title, first = NETWORKS[part][0], next(iter(runs.values()))[0]
    text, means = tabled(runs, [key for key in first if key.startswith("network")], title)
    others, advised = means[:, :-1], means[:, -1]
    least = float((advised - others.amax(1)).min())
    target(f"{title}: the least lead over a set's best other pipeline", least, -1, 0)
    lead = float(advised.mean() - others.mean(0).max())
    target(f"{title}: the mean lead over the best single one", lead, -1, 0)
    publish(part, text)


def tune_seconds(name: str, count: int) -> float:
    images, labels = arrays(name)
    start = time.process_time()
    ea.tune(images[:count], labels[:count])
    return time.process_time() - start


def cost() -> None:
    rows = []
    for name, title, count in (("mnist", "Digits", 300), ("mnist", "Digits", 1000)):
        seconds, peak = isolated(tune_seconds, name, count)
        rows.append([f"{title}, {count:,}", f"{seconds:.0f} s", f"{peak:.1f} GB"])
    target("30 s over the time for 1,000 images", 30 / seconds, 0, 1)
    target("2 GB over its memory", 2 / peak, 0, 1)
    publish(
        "tuning_cost",
        table(["`ea.tune`", "CPU time", "Peak memory"], rows),
        machine(),
    )


NETWORKS = {
    "small_network": ("Small network", small_network, list(NETWORK_SETS)),
    "resnet": ("ResNet-18", resnet, list(FINE_TUNINGS)),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["pipelines", "searches", *NETWORKS, "cost"])
    parser.add_argument("--results", type=Path)
    parser.add_argument("--seeds", type=int, default=SEEDS)
    options = parser.parse_args()
    kept = options.results and options.results.exists()
    results = json.loads(options.results.read_text()) if kept else {}

    def keep(name: str, seed: int, run: dict[str, Any]) -> None:
        print(name, seed, run, flush=True)
        if options.results:
            options.results.write_text(json.dumps(results))

    runs = results.setdefault("pipelines", {name: [] for name in SETS})
    for part in [each for each in ("pipelines", "searches") if each in options.parts]:
        for seed, (name, done) in product(range(options.seeds), runs.items()):
            if len(done) == seed:
                done.append(pipelines(name, seed))
            if part == "searches" and "model Gradients" not in done[seed]:
                done[seed] |= searches(name, seed, done[seed])
            keep(name, seed, done[seed])
        report(runs)
    for part in [each for each in NETWORKS if each in options.parts]:
        _, train, names = NETWORKS[part]
        runs = results.setdefault(part, {name: [] for name in names})
        for seed, (name, done) in product(range(1, options.seeds + 1), runs.items()):
            if len(done) < seed:
                done.append(train(name, seed))
                keep(name, seed, done[-1])
        report_advice(runs, part)
    if "cost" in options.parts:
        cost()


if __name__ == "__main__":
    main()
