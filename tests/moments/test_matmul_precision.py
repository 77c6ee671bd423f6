"""Moments are taken at full precision, whatever the caller's setting."""

import torch

import exactaug as ea


def test_tf32_is_off_inside_and_back_afterwards():
    seen = []
    spy = ea.Parametric(lambda x: seen.append(torch.get_float32_matmul_precision()) or x)
    torch.set_float32_matmul_precision("high")
    try:
        ea.moments(spy, torch.rand(1, 1, 4, 4))
        assert (set(seen), torch.get_float32_matmul_precision()) == ({"highest"}, "high")
    finally:
        torch.set_float32_matmul_precision("highest")
