"""Telling sounds apart by their log-mel spectrograms in decibels, with SpecAugment and MixUp.

The sounds are made up here, so nothing is downloaded.
"""

import math

import torch
from scenes import options, train
from torch import Tensor, nn
from torch.utils.data import DataLoader

import exactaug as ea

RATE, WINDOW, HOP = 16_000, 1024, 128
SILENCE = -80
OCTAVES_A_SECOND = {"steady": 0, "rising": 1.5, "falling": -1.5}
BATCH = 16


def recipe(mels: int) -> ea.Compose:
    stages = [
        ea.Translate(8, 0, fill=SILENCE),
        ea.FrequencyMask(mels // 8, count=2, value=SILENCE),
        ea.TimeMask(12, count=2, value=SILENCE),
        ea.MixUp(0.4, num_classes=len(OCTAVES_A_SECOND)),
        ea.Normalize(-55, 15),
    ]
    return ea.Compose(stages, value_range=(SILENCE, 0))


def sound(octaves_a_second: float) -> Tensor:
    """A second of a gliding tone with four overtones, in noise."""
    seconds = torch.arange(RATE) / RATE
    pitches = (300 + 200 * torch.rand(())) * 2 ** (octaves_a_second * (seconds - 0.5))
    phases = 2 * math.pi * pitches.cumsum(0) / RATE
    tone = sum(torch.sin(harmonic * phases) / harmonic for harmonic in range(1, 6))
    return tone + 0.03 * torch.randn(RATE)


def log_mel(wave: Tensor, mels: int) -> Tensor:
    """(1, mels, time), from silence up to 0 dB at the loudest point."""
    spectrum = torch.stft(wave, WINDOW, HOP, window=torch.hann_window(WINDOW), return_complex=True)
    pitches = torch.log1p(torch.fft.rfftfreq(WINDOW, 1 / RATE) / 700)
    places = pitches / pitches[-1] * (mels + 1)
    triangles = (1 - (places - torch.arange(1, mels + 1)[:, None]).abs()).clamp(min=0)
    power = triangles @ spectrum.abs().square()
    return (10 * torch.log10(power / power.max())).clamp(min=SILENCE)[None]


def main(size: int, steps: int, out: str) -> list[float]:
    torch.manual_seed(0)
    glides = list(OCTAVES_A_SECOND.values())
    labels = [number % len(glides) for number in range(BATCH * steps)]
    data = [(log_mel(sound(glides[label]), size), label) for label in labels]
    model = nn.Sequential(
        *(nn.AvgPool2d((1, 4)), nn.Conv2d(1, 16, 7), nn.ReLU()),
        *(nn.AdaptiveAvgPool2d(1), nn.BatchNorm2d(16), nn.Flatten(), nn.Linear(16, len(glides))),
    )
    optimiser = torch.optim.Adam(model.parameters(), 0.02)
    loss = nn.CrossEntropyLoss()
    loader = DataLoader(data, BATCH, shuffle=True, collate_fn=ea.collate(recipe(size)))
    losses = train(optimiser, loader, lambda sounds, shares: loss(model(sounds), shares))
    ea.preview(recipe(size), data[:3]).save(out)
    print(f"A preview is in {out}, with the low frequencies at the top.")
    return losses


if __name__ == "__main__":
    main(**options(__doc__, 64, "spectrograms.png"))
