"""Normal noise on a GPU, for the kernels that write it."""

import math

import triton
import triton.language as tl


@triton.jit
def seeded_normal(seed: tl.tensor, index: tl.tensor) -> tl.tensor:
    """The reference's values at `index`, which counts through a sample's (C, H, W)."""
    bits = seed.to(tl.uint64) + index.to(tl.uint64) * 0x9E3779B97F4A7C15
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB
    bits = bits ^ (bits >> 31)
    radius = tl.sqrt(-2 * tl.log(((bits >> 41).to(tl.float32) + 0.5) * 2.0**-23))
    half_turns = ((bits & (2**23 - 1)).to(tl.float32) + 0.5) * 2.0**-23 - 0.5
    return radius * tl.sin(half_turns * math.pi)
