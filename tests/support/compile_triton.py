"""Compiles each Triton launch for an H100 instead of running it, and prints the kernel's name."""

import warnings

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.runtime.jit import mangle_type

import exactaug as ea
from exactaug import _kernels
from exactaug._kernels import whole
from exactaug._kernels.adjustments import WARPS, Adjustments, Code
from exactaug._kernels.gpu import adjust, draws, mixing, neighbours, noise, statistics, tiles


def compile_only(kernel, programs, like, *arguments, **constants):
    values = dict(zip(kernel.arg_names, arguments, strict=False)) | constants
    # As a launch does, this takes None and the integer 1 for constants.
    fixed = {
        parameter.name: value
        for parameter, value in ((each, values[each.name]) for each in kernel.params)
        if parameter.is_constexpr
        or value is None
        or (type(value) is int and value == 1 and not parameter.do_not_specialize)
    }
    signature = {
        name: "constexpr" if name in fixed else mangle_type(values[name])
        for name in kernel.arg_names
    }
    triton.compile(
        ASTSource(kernel, signature, fixed),
        GPUTarget("cuda", 90, 32),
        {"debug": True} | {name: values[name] for name in values.keys() - signature},
    )
    print(kernel.__name__)


if __name__ == "__main__":
    for module in (draws, mixing, neighbours, noise, statistics, tiles):
        module.launch = compile_only
    _kernels.choose = whole.choose = lambda *tensors, **options: "triton"
    # Or a kernel that does not compile would fall back on torch, with only a warning.
    warnings.simplefilter("error", RuntimeWarning)
    for text, dtype, shape in [
        ("MixUp(num_classes=4)", torch.uint8, (4, 3, 8, 8)),
        ("Rotate(9), MixUp(num_classes=4)", torch.uint16, (4, 13, 8, 8)),
        ("MixUp(num_classes=4)", torch.int16, (4, 1, 8, 8)),
        ("CutMix(num_classes=4)", torch.bfloat16, (1, 3, 8, 8)),
        ("Affine(15), Normalize(0.5, 0.2), CutMix(num_classes=4)", torch.uint8, (4, 3, 8, 8)),
        (
            "Crop(6, 1, padding_mode='mirror'), Hue(0.1), Erase(), "
            "OneOf([MixUp(num_classes=4), CutMix(num_classes=4)])",
            torch.bfloat16,
            (4, 3, 8, 8),
        ),
        ("Translate(3, padding_mode='wrap')", torch.float16, (1, 1, 1, 5000)),
        ("Brightness(0.2), MixUp(num_classes=4)", torch.uint8, (1, 5, 1, 1)),
    ]:
        images = torch.zeros(shape, dtype=dtype)
        for layout in (torch.contiguous_format, torch.channels_last):
            ea.parse(text)(images.contiguous(memory_format=layout), torch.arange(len(images)))
    planar, interleaved = torch.contiguous_format, torch.channels_last
    for text, dtype, shape, layout in [
        (
            "ResizedCrop(6), HorizontalFlip(), RandAugment(1, fill=0.5), Normalize(0.5, 0.2), "
            "Erase(value='random')",
            torch.uint8,
            (4, 3, 8, 8),
            planar,
        ),
        ("Resize(5, interpolation='bicubic'), MixUp()", torch.float16, (4, 1, 8, 8), planar),
        ("Resize(5, interpolation='nearest')", torch.uint8, (1, 4, 1, 1), interleaved),
        ("Rotate(9, interpolation='bicubic', fill=0.5)", torch.uint8, (4, 1, 8, 8), planar),
        ("TrivialAugment(interpolation='bicubic')", torch.float32, (1, 1, 1, 1), planar),
    ]:
        images = torch.zeros(shape, dtype=dtype).contiguous(memory_format=layout)
        ea.parse(text)(images, torch.zeros(len(images)))
    images, masks = torch.zeros(2, 3, 64, 64), torch.zeros(2, 64, 64, dtype=torch.int64)
    for text in (
        "Perspective(), Erase(count=2), Resize(9)",
        "Elastic(), MotionBlur(3), MedianBlur(3)",
    ):
        ea.parse(text)(images, masks=masks)
    listed = [torch.zeros(3, 8, width, dtype=torch.uint8) for width in (7, 9, 8)]
    for text in ("ResizedCrop(6), Normalize(0.5, 0.2)", "Mosaic(4, fill=0.5), Rotate(9), Crop(4)"):
        ea.parse(text)(listed)
    every = (tuple(code for code in Code if code not in (*WARPS, Code.FILTER)),)
    for channels, of_bytes in [(3, True), (4, False)]:
        table = Adjustments(torch.zeros(4, 1).long(), torch.zeros(4, 1), every, of_bytes)
        table = table._replace(seeds=torch.zeros(4).long())
        adjust.adjust(torch.zeros(4, channels, 8, 8).contiguous(memory_format=interleaved), table)
