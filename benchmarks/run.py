"""Measure speed and memory, and write the tables of docs/performance.md."""

import fits
import gpu
import integration
import networks
import sampling
import torch

if __name__ == "__main__":
    for benchmark in (sampling, integration, fits, networks):
        benchmark.main()
    if torch.cuda.is_available():
        gpu.main()
