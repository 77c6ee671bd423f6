"""The policies that AutoAugment's search found (Cubuk and others, 2019), and EfficientNet's "v0".

A line is a sub-policy of two operations, each with its chance and its level of magnitude.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Sequence

POLICIES = {
    "imagenet": """
        posterize 0.4 8       turn 0.6 9
        solarize 0.6 5        autocontrast 0.6 0
        equalize 0.8 0        equalize 0.6 0
        posterize 0.6 7       posterize 0.6 6
        equalize 0.4 0        solarize 0.2 4
        equalize 0.4 0        turn 0.8 8
        solarize 0.6 3        equalize 0.6 0
        posterize 0.8 5       equalize 1 0
        turn 0.2 3            solarize 0.6 8
        equalize 0.6 0        posterize 0.4 6
        turn 0.8 8            saturation 0.4 0
        turn 0.4 9            equalize 0.6 0
        equalize 0 0          equalize 0.8 0
        invert 0.6 0          equalize 1 0
        saturation 0.6 4      contrast 1 8
        turn 0.8 8            saturation 1 2
        saturation 0.8 8      solarize 0.8 7
        sharpness 0.4 7       invert 0.6 0
        shear_x 0.6 5         equalize 1 0
        saturation 0.4 0      equalize 0.6 0
        equalize 0.4 0        solarize 0.2 4
        solarize 0.6 5        autocontrast 0.6 0
        invert 0.6 0          equalize 1 0
        saturation 0.6 4      contrast 1 8
        equalize 0.8 0        equalize 0.6 0
    """,
    "cifar10": """
        invert 0.1 0          contrast 0.2 6
        turn 0.7 2            shift_x 0.3 9
        sharpness 0.8 1       sharpness 0.9 3
        shear_y 0.5 8         shift_y 0.7 9
        autocontrast 0.5 0    equalize 0.9 0
        shear_y 0.2 7         posterize 0.3 7
        saturation 0.4 3      brightness 0.6 7
        sharpness 0.3 9       brightness 0.7 9
        equalize 0.6 0        equalize 0.5 0
        contrast 0.6 7        sharpness 0.6 5
        saturation 0.7 7      shift_x 0.5 8
        equalize 0.3 0        autocontrast 0.4 0
        shift_y 0.4 3         sharpness 0.2 6
        brightness 0.9 6      saturation 0.2 8
        solarize 0.5 2        invert 0 0
        equalize 0.2 0        autocontrast 0.6 0
        equalize 0.2 0        equalize 0.6 0
        saturation 0.9 9      equalize 0.6 0
        autocontrast 0.8 0    solarize 0.2 8
        brightness 0.1 3      saturation 0.7 0
        solarize 0.4 5        autocontrast 0.9 0
        shift_y 0.9 9         shift_y 0.7 9
        autocontrast 0.9 0    solarize 0.8 3
        equalize 0.8 0        invert 0.1 0
        shift_y 0.7 9         autocontrast 0.9 0
    """,
    "svhn": """
        shear_x 0.9 4         invert 0.2 0
        shear_y 0.9 8         invert 0.7 0
        equalize 0.6 0        solarize 0.6 6
        invert 0.9 0          equalize 0.6 0
        equalize 0.6 0        turn 0.9 3
        shear_x 0.9 4         autocontrast 0.8 0
        shear_y 0.9 8         invert 0.4 0
        shear_y 0.9 5         solarize 0.2 6
        invert 0.9 0          autocontrast 0.8 0
        equalize 0.6 0        turn 0.9 3
        shear_x 0.9 4         solarize 0.3 3
        shear_y 0.8 8         invert 0.7 0
        equalize 0.9 0        shift_y 0.6 6
        invert 0.9 0          equalize 0.6 0
        contrast 0.3 3        turn 0.8 4
        invert 0.8 0          shift_y 0 2
        shear_y 0.7 6         solarize 0.4 8
        invert 0.6 0          turn 0.8 4
        shear_y 0.3 7         shift_x 0.9 3
        shear_x 0.1 6         invert 0.6 0
        solarize 0.7 2        shift_y 0.6 7
        shear_y 0.8 4         invert 0.8 0
        shear_x 0.7 9         shift_y 0.8 3
        shear_y 0.8 5         autocontrast 0.7 0
        shear_x 0.7 2         invert 0.1 0
    """,
    "v0": """
        equalize 0.8 0        shear_y 0.8 4
        saturation 0.4 9      equalize 0.6 0
        saturation 0.4 1      turn 0.6 8
        solarize 0.8 3        equalize 0.4 0
        solarize 0.4 2        solarize 0.6 2
        saturation 0.2 0      equalize 0.8 0
        equalize 0.4 0        solarize_add 0.8 3
        shear_x 0.2 9         turn 0.6 8
        saturation 0.6 1      equalize 1 0
        invert 0.4 0          turn 0.6 0
        equalize 1 0          shear_y 0.6 3
        saturation 0.4 7      equalize 0.6 0
        posterize 0.4 6       autocontrast 0.4 0
        solarize 0.6 8        saturation 0.6 9
        solarize 0.2 4        turn 0.8 9
        turn 1 7              shift_y 0.8 9
        shear_x 0 0           solarize 0.8 4
        shear_y 0.8 0         saturation 0.6 4
        saturation 1 0        turn 0.6 2
        equalize 0.8 0        equalize 0 0
        equalize 1 0          autocontrast 0.6 0
        shear_y 0.4 7         solarize_add 0.6 7
        posterize 0.8 2       solarize 0.6 10
        solarize 0.6 8        equalize 0.6 0
        saturation 0.8 6      turn 0.4 5
    """,
}


def outcomes(
    policy: str, ways: Callable[[str, int], Sequence[tuple]], nothing: tuple
) -> dict[tuple, float]:
    """The chance of each thing that a policy can do. `ways(operation, level)` lists those of one
    operation, which are equally likely; the tuples of two operations are joined."""
    lines = policy.strip().splitlines()
    found: dict[tuple, float] = defaultdict(float)
    for words in map(str.split, lines):
        options = []
        for start in range(0, len(words), 3):
            name, chance_text, level = words[start : start + 3]
            chance = float(chance_text)
            own = ways(name, int(level))
            options.append([(nothing, 1 - chance), *[(way, chance / len(own)) for way in own]])
        for taken in itertools.product(*options):
            parts, chances = zip(*taken, strict=True)
            found[sum(parts, ())] += math.prod(chances) / len(lines)
    return {outcome: chance for outcome, chance in found.items() if chance}
