"""Transforms of torchvision and albumentations as stages. Neither library is imported here."""
