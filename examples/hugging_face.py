"""Hugging Face's `Trainer`, with a classifier and with DETR. Both models are tiny and untrained.

A `Trainer` has one collator for training and evaluation, so a subclass gives evaluation its own.
Its classifiers take float labels for several classes at once, so mixed ones need a stated loss.
"""

import argparse
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import transformers
from scenes import CLASSES, coco_rows, scenes, write_coco
from torch.utils.data import DataLoader

import exactaug as ea

BATCH = 4
NORMALISE = ea.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
RESNET = {"depths": [1, 1], "hidden_sizes": [16, 32], "embedding_size": 16, "layer_type": "basic"}


class Trainer(transformers.Trainer):
    def __init__(self, *arguments: Any, eval_collator: Callable, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.eval_collator = eval_collator

    def get_eval_dataloader(self, eval_dataset: Any = None) -> DataLoader:
        rows = self.eval_dataset if eval_dataset is None else eval_dataset
        return self.get_test_dataloader(rows)

    def get_test_dataloader(self, test_dataset: Any) -> DataLoader:
        loader = DataLoader(test_dataset, self.args.eval_batch_size, collate_fn=self.eval_collator)
        return self.accelerator.prepare(loader)


def trained(
    model: Any, rows: list, collators: list[Callable], folder: Path, steps: int, **options: Any
) -> Trainer:
    arguments = transformers.TrainingArguments(
        folder / "output",
        max_steps=steps,
        per_device_train_batch_size=BATCH,
        remove_unused_columns=False,  # or the pictures would be dropped before the collator
        dataloader_pin_memory=torch.cuda.is_available(),
        save_strategy="no",
        disable_tqdm=True,
    )
    training, evaluation = collators
    trainer = Trainer(
        model, arguments, training, rows[BATCH:], rows[:BATCH], eval_collator=evaluation, **options
    )
    trainer.train()
    return trainer


def mixed_loss(outputs: Any, labels: torch.Tensor, num_items_in_batch: Any = None) -> torch.Tensor:
    return torch.nn.functional.cross_entropy(outputs.logits, labels)


def classifier(folder: Path, size: int, steps: int) -> Trainer:
    """In eval mode the same pipeline takes the central window, and only makes the labels dense."""
    rows = [{"image": it.path, "label": int(it.labels[1])} for it in scenes(folder, 3 * BATCH)]
    mixing = ea.MixUp(1.0, num_classes=len(CLASSES))
    aug = ea.Compose([ea.ResizedCrop(size, (0.5, 1)), ea.HorizontalFlip(), NORMALISE, mixing])
    names = {"image": "pixel_values", "label": "labels"}
    collators = [ea.collate(aug, rename=names, train=mode) for mode in (True, False)]
    config = transformers.ResNetConfig(num_labels=len(CLASSES), **RESNET)
    model = transformers.ResNetForImageClassification(config)
    return trained(model, rows, collators, folder, steps, compute_loss_func=mixed_loss)


def detector(folder: Path, size: int, steps: int) -> Trainer:
    """DETR takes a padded batch with a mask of the real pixels, and boxes in shares of those."""
    rows = coco_rows(folder, write_coco(folder, 3 * BATCH))
    resizes = [ea.Resize(size), ea.Resize(size * 3 // 4), ea.Resize(size * 5 // 4)]
    pipelines = [[ea.HorizontalFlip(), ea.OneOf(resizes), NORMALISE], [ea.Resize(size), NORMALISE]]
    form = {
        "annotations": "coco",
        "box_format": "cxcywhn",
        "stack": "pad",
        "valid": "pixel_mask",
        "rename": {"image": "pixel_values", "annotations": "labels", "labels": "class_labels"},
    }
    collators = [ea.collate(ea.Compose(stages), **form) for stages in pipelines]
    config = transformers.DetrConfig(
        backbone_config=transformers.ResNetConfig(out_features=["stage2"], **RESNET),
        num_labels=len(CLASSES),
        num_queries=10,
        d_model=32,
        **{f"{part}_layers": 1 for part in ("encoder", "decoder")},
        **{f"{part}_ffn_dim": 64 for part in ("encoder", "decoder")},
    )
    return trained(transformers.DetrForObjectDetection(config), rows, collators, folder, steps)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=128)
    parser.add_argument("--steps", type=int, default=8)
    stated = parser.parse_args()
    for task in (classifier, detector):
        with tempfile.TemporaryDirectory() as name:
            loss = task(Path(name), stated.size, stated.steps).evaluate()["eval_loss"]
        print(f"The {task.__name__}'s loss on the held-out pictures is {loss:.2f}.")
