"""Pooled mixing with the pairings "roll" and "flip", where each image has one fixed partner."""

import torch
from torch import Tensor

from ..._core.tensors import convert
from ..._ops.mixing import ordered_partners
from ..rules.mixing import ORDERED_PAIRINGS, Partner, Shares, State, random_shares
from ..summary import Summary
from .gram import summarise
from .reading import Reading


def ordered_starts(reading: Reading, pairings: set[str]) -> list[tuple[float, State]]:
    """Weighted states to start the chain from. Under "flip" the middle image of an odd batch is
    its own partner, so it has a state apart."""
    ((block, targets, _),) = reading.blocks(mixes=True)
    images, count = block.images.flatten(1), len(targets)
    weights = targets.new_ones(count) if block.weights is None else block.weights
    everyone, rows = summarise(images, targets, weights), torch.arange(count, device=images.device)
    is_middle = (2 * rows == count - 1) & ("flip" in pairings)

    def centred(at: Tensor, summary: Summary) -> Tensor:
        return torch.cat([convert(images[at], torch.float64), targets[at]], 1) - summary.mean

    starts = []
    for group, alone in ((rows[~is_middle], False), (rows[is_middle], True)):
        if not (weight := float(weights[group].sum())):
            continue
        own = summarise(images[group], targets[group], weights[group])
        partners = {"anyone": Partner(everyone), "twin": Partner(None, own.covariance)}
        shares: dict[str, Shares] = {
            pairing: random_shares(pairing, reading.population()) for pairing in pairings
        }
        for pairing in pairings.intersection(ORDERED_PAIRINGS):
            others = ordered_partners(pairing, count, rows.device)[group]
            mixer = summarise(images[others], targets[others], weights[group])
            cross = (centred(group, own) * (weights[group, None] / weight)).T @ centred(
                others, mixer
            )
            partners[pairing] = Partner(mixer, cross[None])
            shares[pairing] = {} if count == 1 or (alone and pairing == "flip") else {pairing: 1.0}
        used = {kind for each in shares.values() for kind in each}
        starts.append((weight, State(own, {kind: partners[kind] for kind in used}, shares)))
    return starts
