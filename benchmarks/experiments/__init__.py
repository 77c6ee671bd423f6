"""Small experiments on MNIST. From `benchmarks/`, run one as `python -m experiments.NAME`."""
