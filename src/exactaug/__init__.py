"""Sample, integrate and train on data augmentations.

>>> aug = ea.Compose([ea.Translate(2), ea.HorizontalFlip()])
>>> images = torch.rand(8, 1, 28, 28)
>>> aug(images).shape
torch.Size([8, 1, 28, 28])
>>> ea.moments(aug, images).exact
True
"""

from ._errors import (
    AccuracyWarning,
    DimensionMismatchError,
    EmptyInputError,
    ExactAugError,
    InvalidImageSizeError,
    InvalidNumClassesError,
    TooLargeError,
)
from ._kernels.backends import backend
from ._laws import Choice, LogUniform, Normal, Uniform
from ._learning.accuracy import mixed_accuracy
from ._learning.backbone import Backbone
from ._learning.diagnosis import Sensitivity, samples_needed, sensitivity
from ._learning.expectation import expected_loss
from ._learning.fit import fit_linear
from ._learning.linear_model import LinearModel
from ._learning.outputs import expected_output
from ._learning.taylor import tangent_penalty
from ._moments.operator import operator
from ._moments.results import Moments, PooledMoments, moments, pooled_moments
from ._randomness import RandomStream
from ._stages.branching import Maybe, OneOf
from ._stages.colour import Brightness, Contrast, Grayscale, Hue, Normalize, Saturation
from ._stages.containers import Compose
from ._stages.custom import Parametric
from ._stages.erase import Erase, PixelDropout
from ._stages.filters import GaussianBlur, ResizedCrop
from ._stages.mixing import CutMix, MixOutput, MixUp, cutmix, mixup
from ._stages.noise import Baseline, GaussianNoise
from ._stages.parse import parse
from ._stages.rearrange import Crop, HorizontalFlip, Rotate90, VerticalFlip
from ._stages.warps import Affine, Rotate, Shear, Translate, Zoom

__version__ = "0.1.0"

__all__ = [
    "AccuracyWarning",
    "Affine",
    "Backbone",
    "Baseline",
    "Brightness",
    "Choice",
    "Compose",
    "Contrast",
    "Crop",
    "CutMix",
    "DimensionMismatchError",
    "EmptyInputError",
    "Erase",
    "ExactAugError",
    "GaussianBlur",
    "GaussianNoise",
    "Grayscale",
    "HorizontalFlip",
    "Hue",
    "InvalidImageSizeError",
    "InvalidNumClassesError",
    "LinearModel",
    "LogUniform",
    "Maybe",
    "MixOutput",
    "MixUp",
    "Moments",
    "Normal",
    "Normalize",
    "OneOf",
    "Parametric",
    "PixelDropout",
    "PooledMoments",
    "RandomStream",
    "ResizedCrop",
    "Rotate",
    "Rotate90",
    "Saturation",
    "Sensitivity",
    "Shear",
    "TooLargeError",
    "Translate",
    "Uniform",
    "VerticalFlip",
    "Zoom",
    "backend",
    "cutmix",
    "expected_loss",
    "expected_output",
    "fit_linear",
    "mixed_accuracy",
    "mixup",
    "moments",
    "operator",
    "parse",
    "pooled_moments",
    "samples_needed",
    "sensitivity",
    "tangent_penalty",
]
