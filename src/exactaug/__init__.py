"""Sample, integrate and train on data augmentations.

>>> aug = ea.Compose([ea.Translate(2), ea.HorizontalFlip()])
>>> images = torch.rand(8, 1, 28, 28)
>>> aug(images).shape
torch.Size([8, 1, 28, 28])
>>> ea.moments(aug, images).exact
True
"""

from . import _launch, _pickles  # noqa: F401
from ._core.distributions import Choice, LogUniform, Normal, Uniform
from ._core.errors import (
    AccuracyWarning,
    DimensionMismatchError,
    EmptyInputError,
    ExactAugError,
    InvalidArgumentError,
    InvalidFileError,
    InvalidImageSizeError,
    InvalidNumClassesError,
    TooLargeError,
)
from ._core.pictures.cache import PixelCache
from ._kernels.backends import backend
from ._kernels.outputs import release_memory
from ._linear.features.patches import Patches
from ._linear.fit import fit_linear
from ._linear.model import LinearModel
from ._linear.tuning.tune import Tuned, tune
from ._moments.api import Moments, PooledMoments, WeightedViews, moments, pooled_moments, views
from ._moments.operator import operator
from ._networks.backbone import Backbone
from ._networks.expectation import expected_loss, expected_pair_loss
from ._networks.fragility.api import fragility
from ._networks.fragility.results import FragileImage, Fragility, StageFragility
from ._networks.losses import mixed_accuracy
from ._networks.prediction import expected_output
from ._networks.sensitivity import Sensitivity, samples_needed, sensitivity
from ._networks.taylor import tangent_penalty
from ._ops.streams import RandomStream
from ._stages.bands import FrequencyMask, TimeMask
from ._stages.base import Stage
from ._stages.collating import collate
from ._stages.colour.adjust import (
    AutoContrast,
    Clamp,
    ColorJitter,
    Equalize,
    Gamma,
    Invert,
    Posterize,
    Sharpness,
    Solarize,
)
from ._stages.colour.linear import Brightness, Contrast, Grayscale, Hue, Normalize, Saturation
from ._stages.colour.policies import AugMix, AutoAugment, RandAugment, TrivialAugment
from ._stages.containers import Compose, Maybe, OneOf
from ._stages.corrupt import Baseline, Erase, GaussianBlur, GaussianNoise, PixelDropout
from ._stages.custom import Function, Parametric
from ._stages.distortions import GridDistortion, OpticalDistortion
from ._stages.geometry.affine import Affine, Rotate, Shear, Translate, Zoom
from ._stages.geometry.bend import Elastic
from ._stages.geometry.iou_crop import IoUCrop
from ._stages.geometry.joining import CopyPaste, Mosaic
from ._stages.geometry.padding import Pad, ZoomOut
from ._stages.geometry.perspective import Perspective
from ._stages.geometry.rearrange import CenterCrop, Crop, HorizontalFlip, VerticalFlip
from ._stages.geometry.resize import Resize, ResizedCrop
from ._stages.geometry.scaling import Letterbox, RandomScale, ScaleJitter
from ._stages.geometry.turns import Rotate90, Transpose
from ._stages.kinds import BendStage, ColourStage, PixelStage, WarpStage
from ._stages.mixing import CutMix, MixOutput, MixUp, cutmix, mixup
from ._stages.multiview import MultiView
from ._stages.params import Params
from ._stages.parse import parse
from ._stages.preview import preview
from ._stages.retouch import CLAHE, JPEG, MedianBlur, MotionBlur

__version__ = "0.2.0"

__all__ = [
    "CLAHE",
    "JPEG",
    "AccuracyWarning",
    "Affine",
    "AugMix",
    "AutoAugment",
    "AutoContrast",
    "Backbone",
    "Baseline",
    "BendStage",
    "Brightness",
    "CenterCrop",
    "Choice",
    "Clamp",
    "ColorJitter",
    "ColourStage",
    "Compose",
    "Contrast",
    "CopyPaste",
    "Crop",
    "CutMix",
    "DimensionMismatchError",
    "Elastic",
    "EmptyInputError",
    "Equalize",
    "Erase",
    "ExactAugError",
    "FragileImage",
    "Fragility",
    "FrequencyMask",
    "Function",
    "Gamma",
    "GaussianBlur",
    "GaussianNoise",
    "Grayscale",
    "GridDistortion",
    "HorizontalFlip",
    "Hue",
    "InvalidArgumentError",
    "InvalidFileError",
    "InvalidImageSizeError",
    "InvalidNumClassesError",
    "Invert",
    "IoUCrop",
    "Letterbox",
    "LinearModel",
    "LogUniform",
    "Maybe",
    "MedianBlur",
    "MixOutput",
    "MixUp",
    "Moments",
    "Mosaic",
    "MotionBlur",
    "MultiView",
    "Normal",
    "Normalize",
    "OneOf",
    "OpticalDistortion",
    "Pad",
    "Parametric",
    "Params",
    "Patches",
    "Perspective",
    "PixelCache",
    "PixelDropout",
    "PixelStage",
    "PooledMoments",
    "Posterize",
    "RandAugment",
    "RandomScale",
    "RandomStream",
    "Resize",
    "ResizedCrop",
    "Rotate",
    "Rotate90",
    "Saturation",
    "ScaleJitter",
    "Sensitivity",
    "Sharpness",
    "Shear",
    "Solarize",
    "Stage",
    "StageFragility",
    "TimeMask",
    "TooLargeError",
    "Translate",
    "Transpose",
    "TrivialAugment",
    "Tuned",
    "Uniform",
    "VerticalFlip",
    "WarpStage",
    "WeightedViews",
    "Zoom",
    "ZoomOut",
    "backend",
    "collate",
    "cutmix",
    "expected_loss",
    "expected_output",
    "expected_pair_loss",
    "fit_linear",
    "fragility",
    "mixed_accuracy",
    "mixup",
    "moments",
    "operator",
    "parse",
    "pooled_moments",
    "preview",
    "release_memory",
    "samples_needed",
    "sensitivity",
    "tangent_penalty",
    "tune",
    "views",
]

_pickles.publish(globals())
_pickles.admit_old_pickles()
