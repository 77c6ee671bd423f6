"""Stop a Lightning run, resume it from its checkpoint, and get the batches of an unbroken run.

The images grow from epoch to epoch, and the workers are persistent.

    pip install lightning
    python examples/resume.py
"""

import tempfile
import zlib
from pathlib import Path

import lightning
import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler

import exactaug as ea


class Digits(lightning.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.network = nn.Sequential(
            nn.Conv2d(1, 16, 5, 2),
            nn.ReLU(),
            nn.AdaptiveAvgPool2d(4),
            nn.Flatten(),
            nn.Linear(256, 10),
        )
        self.aug = ea.parse("ResizedCrop(16, (0.7, 1)), Rotate(10), MixUp(0.2, num_classes=10)")
        self.stream = ea.RandomStream(0)
        self.seen: list[tuple[int, int]] = []

    def begin(self, epoch: int) -> None:
        """Everything that an epoch's batches depend on follows from its number."""
        self.stream.set_epoch(epoch)
        self.sampler.set_epoch(epoch)
        self.aug[0].size = 16 + 8 * epoch

    def train_dataloader(self) -> DataLoader:
        digits = load_digits()
        data = list(zip((digits.images / 16).astype("f4")[:512], digits.target, strict=False))
        self.sampler = DistributedSampler(data, self.trainer.world_size, self.global_rank)
        # Lightning starts the workers before the first `on_train_epoch_start`.
        self.begin(self.current_epoch)
        collate = ea.collate(self.aug, generator=self.stream)
        return DataLoader(
            data,
            64,
            sampler=self.sampler,
            collate_fn=collate,
            num_workers=2,
            persistent_workers=True,
        )

    def on_train_epoch_start(self) -> None:
        self.begin(self.current_epoch)

    def training_step(self, batch: tuple[torch.Tensor, torch.Tensor]) -> torch.Tensor:
        images, labels = batch
        self.seen.append((images.shape[-1], zlib.crc32(images.numpy(force=True).tobytes())))
        return nn.functional.cross_entropy(self.network(images), labels)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), 0.01)


def train(epochs: int, save: Path, resume: Path | None = None) -> list[tuple[int, int]]:
    """Returns each batch's side and checksum."""
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    trainer = lightning.Trainer(max_epochs=epochs, devices=1, enable_checkpointing=False, **quiet)
    trainer.fit(model := Digits(), ckpt_path=resume)
    trainer.save_checkpoint(save)
    return model.seen


def main(epochs: int = 4, stop: int = 2) -> tuple[list, list]:
    with tempfile.TemporaryDirectory() as folder:
        checkpoint = Path(folder, "last.ckpt")
        whole = train(epochs, checkpoint)
        resumed = train(stop, checkpoint) + train(epochs, checkpoint, resume=checkpoint)
    same = sum(first == second for first, second in zip(whole, resumed, strict=True))
    print(f"{same} of {len(whole)} batches are the same, at the sides {sorted(dict(whole))}.")
    return whole, resumed


if __name__ == "__main__":
    main()
