"""A user's own functions, which the released pickles name: neither move nor change them.

This file does not import exactaug, so that loading a pickle has to.
"""

import torch


def gamma(images, power):
    return images ** power[:, None, None, None]


def squash(images):
    return images.tanh()


def jitter(images):
    return images + 0.1 * torch.rand(images.shape, dtype=images.dtype)
