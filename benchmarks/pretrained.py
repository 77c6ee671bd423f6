"""The default features on photographs: their size, accuracy, suspects, strangers and time.

Pass any of `sizes`, `flowers`, `marks` and `time` to run just those. The last 15 flowers of each
class and 100 of CIFAR-10 chose the size, so `flowers` reports on the first 35. The limits of
`unfamiliar` were set on all the flowers, so `marks` asks about none of them.
"""

import contextlib
import io
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from functools import cache
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from harness import DATA, arrays, command, machine, publish, table, target, timed, unscored_cifar
from PIL import Image

import exactaug as ea

SEEDS, REPORTED, SIDES, SPLITS, STRANGERS = 5, 35, (112, 140, 168, 196, 224), 100, 10
FOR_PHOTOGRAPHS, SIDE = "timm/vit_small_patch14_dinov2.lvd142m", 168
UNSEEN_SEED = 1000  # the limits were set on strangers from the first few seeds
KEPT, FORWARD = {}, ea.Backbone.forward


def kept(backbone, images):
    """The seeds share their photographs, so they share the features."""
    keys = [(backbone.size, hash(each.numpy().tobytes())) for each in images]
    if new := [row for row, key in enumerate(keys) if key not in KEPT]:
        KEPT.update(zip([keys[row] for row in new], FORWARD(backbone, images[new]), strict=True))
    return torch.stack([KEPT[key] for key in keys])


def read(files):
    return ea.Resize((SIDE, SIDE))(files).expand(-1, 3, -1, -1)


def photographs(rows):
    folders = sorted(each for each in (DATA / "flowers").iterdir() if each.is_dir())
    files = np.array([sorted(folder.iterdir())[rows] for folder in folders])
    return files.flatten(), torch.arange(len(folders)).repeat_interleave(files.shape[1])


def turns(labels, seed):
    """A random place within its class for each of these sorted, equally many labels."""
    rng, sizes = np.random.default_rng(seed), labels.bincount().tolist()
    return torch.from_numpy(np.concatenate([rng.permutation(size) for size in sizes]))


def share(hits):
    return float(hits.double().mean())


def with_error(shares):
    error = statistics.stdev(shares) / len(shares) ** 0.5
    return f"{100 * statistics.mean(shares):.1f} ± {100 * error:.1f}"


def choosing_sets(side):
    files, labels = photographs(slice(REPORTED, None))
    images, classes = arrays("cifar10_subset")
    rows = torch.cat([(classes == k).nonzero()[:10, 0] for k in range(10)])
    return (ea.Resize((side, side))(list(files)) / 255, labels), (
        images[rows] / 255,
        classes[rows],
    )


def ridge_accuracy(features, labels):
    """Of one fixed ridge, over many splits of two thirds to one."""
    from sklearn.linear_model import RidgeClassifier

    def on_split(seed):
        fits = turns(labels, seed) < len(labels) // len(labels.unique()) * 2 // 3
        penalty = 0.3 * float(features[fits].var(0).sum())
        model = RidgeClassifier(penalty).fit(features[fits], labels[fits])
        return model.score(features[~fits], labels[~fits])

    return f"{100 * statistics.mean(map(on_split, range(SPLITS))):.1f}"


def sizes():
    rows = []
    for side in SIDES:
        backbone, sets = ea.Backbone(FOR_PHOTOGRAPHS, size=side), choosing_sets(side)
        start = time.process_time()
        FORWARD(backbone, sets[0][0][:16])
        cost = f"{1e3 * (time.process_time() - start) / 16:.0f} ms"
        found = [(torch.cat([kept(backbone, part) for part in x.split(16)]), y) for x, y in sets]
        rows.append([side, cost, *(ridge_accuracy(*each) for each in found)])
    header = ["Side", "CPU time an image", "75 flowers", "100 of CIFAR-10"]
    publish("pretrained_sizes", table(header, rows), machine("timm"))


def strangers(seed):
    """Pages of one colour, half of them with a scanner's grain; noise of three grains; and MNIST's
    digits and Fashion-MNIST's clothes, half of them dark on light."""
    rng = np.random.default_rng(UNSEEN_SEED + seed)

    def page(n):
        colour = 255 if n < 2 else 0 if n == 2 else rng.integers(256, size=3)
        return colour + rng.normal(0, 3 * (n % 2), (400, 300, 3))

    def noise(n):
        shape = (side := (400, 168, 60)[n % 3], side, 3)
        return rng.normal(128, 40, shape) if n % 2 else rng.integers(256, size=shape)

    def one_of(name):
        images = arrays(name)[0][:, 0].numpy()
        return lambda n: abs(255 * (n % 2) - images[rng.integers(len(images))].astype(int))

    def as_file(pixels):
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(file := io.BytesIO(), "png")
        return file.getvalue()

    kinds = {"Blank pages": page, "Noise": noise, "Digits": one_of("mnist")}
    kinds["Clothes"] = one_of("fashion")
    return {name: [as_file(make(n)) for n in range(STRANGERS)] for name, make in kinds.items()}


def planted_among_suspects(files, labels, seed):
    rng, labels = np.random.default_rng(seed), labels.numpy().copy()
    planted = rng.choice(len(files), round(0.05 * len(files)), replace=False)
    labels[planted] = (labels[planted] + rng.integers(1, 5, len(planted))) % 5
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for row, (file, label) in enumerate(zip(files, labels, strict=True)):
            Path("photos", str(label)).mkdir(parents=True, exist_ok=True)
            Path("photos", str(label), f"{row}.jpg").symlink_to(file.resolve())
        suspects = command("fit", "photos")["suspects"][: len(planted)]
    return sum(int(Path(each["file"]).stem) in planted for each in suspects) / len(planted)


def fitted(images, labels, rows):
    classes = labels[rows].unique(return_inverse=True)[1]
    return ea.fit_linear(None, images[rows], classes, features=default_backbone())


@cache
def default_backbone():
    files, labels = photographs(slice(2))
    return ea.fit_linear(None, list(files), labels, features="auto").features.function


def marks():
    """A few splits would say little of so rare an event: it rests on where a few odd pictures
    fall."""
    found, (files, flower_labels) = defaultdict(list), photographs(slice(REPORTED))
    flower_images, (images, labels) = read(list(files)), unscored_cifar()[1]
    rows = torch.cat([(labels == k).nonzero()[:REPORTED, 0] for k in labels.unique()])
    images, labels = read(images[rows]), labels[rows]
    others = [
        {name: read(files) for name, files in strangers(seed).items()} for seed in range(SEEDS)
    ]
    for seed in range(SPLITS // 2):
        model = fitted(flower_images, flower_labels, turns(flower_labels, seed) < 10)
        for name, pictures in others[seed % SEEDS].items():
            found[name, "10 flowers a class"].append(share(model.unfamiliar(pictures)))
        is_kept_out = labels == seed % len(labels.unique())
        for count in (10, 25):
            taught, known = turns(labels, seed) < count, f"{count} of CIFAR-10 a class"
            is_marked = fitted(images, labels, taught & ~is_kept_out).unfamiliar(images)
            ordinary = is_marked[~taught & ~is_kept_out]
            found["Others of the same classes", known].append(share(ordinary))
            found["A class kept out", known].append(share(is_marked[is_kept_out]))
    rows = [[*names, with_error(shares)] for names, shares in found.items()]
    publish("pretrained_marks", table(["Asked about", "Fitted on", "Percent marked"], rows))
    print_targets({", ".join(names): shares for names, shares in found.items()})


def flowers():
    (files, labels), found = photographs(slice(REPORTED)), defaultdict(list)

    def part(rows):
        return list(files[rows.numpy()])

    for seed in range(SEEDS):
        few = turns(labels, seed) < 10
        model = ea.tune(part(few), labels[few]).model
        hits = model.predict_proba(part(~few)).argmax(1) == labels[~few]
        found["Right after `tune` on 10 a class"].append(share(hits))
        patches = ea.fit_linear(None, part(few), labels[few], features="patches")
        hits = patches.predict_proba(part(~few)).argmax(1) == labels[~few]
        found["Right on patches, with no augmentation"].append(share(hits))
        name = "Planted wrong labels, 9 of 175, among the first 9 suspects"
        found[name].append(planted_among_suspects(files, labels, seed))
    rows = [[name, with_error(shares)] for name, shares in found.items()]
    publish("pretrained_flowers", table(["Flowers", "Percent"], rows))
    print_targets(found)


def print_targets(found):
    targets = {"Right after": (0.9, 0.94), "Planted": (0.7, 0.9), "A class": (0, 0.5)}
    targets |= dict.fromkeys(("Blank", "Noise", "Digits", "Clothes"), (0.95, 1))
    for name, shares in found.items():
        for start in [each for each in targets if name.startswith(each)]:
            target(name, statistics.mean(shares), *targets[start])


def cost():
    ea.Backbone(FOR_PHOTOGRAPHS)  # the download is not timed
    arguments, before = (
        [sys.executable, "-m", "exactaug", "tune", DATA.resolve() / "flowers"],
        os.times(),
    )
    with tempfile.TemporaryDirectory() as folder:
        _, seconds = timed(lambda: subprocess.run(arguments, cwd=folder, check=True))
    used = sum(os.times()[2:4]) - sum(before[2:4])
    rows = [["250 photographs", f"{seconds:.0f} s", f"{used:.0f} s"]]
    header = ["`exactaug tune`, with its report", "Time", "CPU time"]
    publish("pretrained_time", table(header, rows), machine("timm"))
    target("90 s over the time", 90 / seconds, 1, 90 / 40)


@torch.no_grad()
def main(*names):
    sections = {"sizes": sizes, "flowers": flowers, "marks": marks, "time": cost}
    with mock.patch.object(ea.Backbone, "forward", kept):
        for name in names or sections:
            sections[name]()


if __name__ == "__main__":
    main(*sys.argv[1:])
