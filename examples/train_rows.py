"""Train from a Hugging Face image folder and from WebDataset shards, with the same collate options.

    pip install datasets webdataset
    python examples/train_rows.py photos

A few photographs of each class are copied, and a grey picture and a broken file are put among them.
"""

import argparse
import shutil
import tempfile
from collections.abc import Iterable
from pathlib import Path

import datasets
import timm
import torch
import webdataset
from PIL import Image
from torch.utils.data import DataLoader

import exactaug as ea


def untidy_copy(root: Path, folder: Path, each: int) -> list[Path]:
    """Returns the folders of the classes."""
    for source in sorted(path for path in root.iterdir() if path.is_dir()):
        (folder / source.name).mkdir(parents=True)
        for path in sorted(source.glob("*.jpg"))[:each]:
            shutil.copyfile(path, copy := folder / source.name / path.name)
    Image.open(copy).convert("L").save(copy.with_name("grey.jpg"))
    copy.with_name("broken.jpg").write_bytes(copy.read_bytes()[:2000])
    return sorted(folder.iterdir())


def write_shards(classes: list[Path], folder: Path) -> list[str]:
    with webdataset.ShardWriter(str(folder / "%03d.tar"), maxcount=32, verbose=0) as shards:
        for label, source in enumerate(classes):
            for number, path in enumerate(sorted(source.iterdir())):
                shards.write(
                    {"__key__": f"{label}-{number}", "jpg": path.read_bytes(), "cls": label}
                )
    return sorted(map(str, folder.glob("*.tar")))


def train(batches: Iterable[dict], image: str, label: str, classes: int, epochs: int) -> int:
    """Returns how many images an epoch held."""
    network = timm.create_model("resnet10t", num_classes=classes)
    optimiser = torch.optim.AdamW(network.parameters())
    for epoch in range(epochs):
        count, total = 0, 0.0
        for batch in batches:
            loss = torch.nn.functional.cross_entropy(network(batch[image]), batch[label])
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            count, total = count + len(batch[image]), total + loss.item() * len(batch[image])
        print(f"  epoch {epoch + 1}: {count} images, loss {total / count:.2f}")
    return count


def main(root: str, each: int, size: int, epochs: int, out: str) -> list[int]:
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        classes = untidy_copy(Path(root), folder / "photos", each)
        aug = ea.parse(
            f"ResizedCrop({size}, (0.35, 1)), HorizontalFlip(), ColorJitter(0.3, 0.3, 0.3), "
            f"Normalize(0.45, 0.22), CutMix(num_classes={len(classes)}, p=0.5)"
        )

        print("Hugging Face")
        rows = datasets.load_dataset(
            "imagefolder", data_dir=str(folder / "photos"), split="train", cache_dir=name
        )
        # Undecoded, so that the collate function decodes on its threads, and can skip a file.
        rows = rows.cast_column("image", datasets.Image(decode=False))
        loader = DataLoader(rows, 16, True, collate_fn=ea.collate(aug, on_error="skip"))
        counts = [train(loader, "image", "label", len(classes), epochs)]

        print("WebDataset")
        shards = webdataset.WebDataset(write_shards(classes, folder), shardshuffle=10).shuffle(200)
        collate = ea.collate(aug, keys={"image": "jpg", "labels": "cls"}, on_error="skip")
        counts += [
            train(DataLoader(shards, 16, collate_fn=collate), "jpg", "cls", len(classes), epochs)
        ]

        ea.preview(aug, [rows[-1], *rows.shuffle(0).take(3)], on_error="skip").save(out)
    print(f"Four draws of a batch are in {out}.")
    return counts


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", nargs="?", default="../shared/data/flowers")
    parser.add_argument("--each", type=int, default=20, help="photographs of each class")
    parser.add_argument("--size", type=int, default=96)
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--out", default="preview.png")
    main(**vars(parser.parse_args()))
