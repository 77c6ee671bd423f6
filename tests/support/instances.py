"""Painted rectangles, whose pixels say where a box belongs."""

import torch

import exactaug as ea
from support import box_of

FLIP, SIDES = ea.HorizontalFlip(1.0), (96, 128)


def boxes(*rows):
    return torch.tensor(rows, dtype=torch.float32).view(-1, 4)


def painted(box, sides=SIDES):
    image = torch.zeros(1, *sides)
    image[:, box[1] : box[3], box[0] : box[2]] = 1
    return image


def found_boxes(images, level=0.5):
    return box_of(images[:, 0] > level)[:, [2, 0, 3, 1]].float()
