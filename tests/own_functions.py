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


def shifted(images, amount):
    return images + amount[:, None, None, None]


def doubled(module, arguments, result):
    return (2 * result[0], *result[1:]) if isinstance(result, tuple) else 2 * result
