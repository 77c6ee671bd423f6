"""Measure speed and memory, and write the tables of docs/benchmarks.md."""

import compiling
import detection
import finding_copies
import fits
import gpu
import honesty
import integration
import many_classes
import networks
import outlines
import photograph_moments
import photographs
import pixel_stages
import pretrained
import recipe_accuracy
import routes
import sampling
import stated_errors
import tiles
import torch
import training_recipes
import unfamiliar
import views
import whole_recipes
import width

if __name__ == "__main__":
    for benchmark in (
        width,
        training_recipes,
        compiling,
        photographs,
        views,
        recipe_accuracy,
        detection,
        pixel_stages,
        whole_recipes,
        outlines,
        tiles,
        routes,
        sampling,
        photograph_moments,
        integration,
        stated_errors,
        fits,
        many_classes,
        honesty,
        finding_copies,
        pretrained,
        unfamiliar,
        networks,
    ):
        benchmark.main()
    if torch.cuda.is_available():
        gpu.main()
