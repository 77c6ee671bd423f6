"""Label pictures with an exported model. It needs onnxruntime, NumPy and Pillow, and no torch.

python examples/run_onnx.py model.onnx new-photos/*
"""

import argparse
import json

import numpy as np
import onnxruntime
from PIL import Image, ImageOps


def prepared(path, channels, height, width, is_whole):
    """For pictures of 8 bits, as the graph's metadata `preprocessing` says."""
    picture = ImageOps.exif_transpose(Image.open(path)).convert("RGBA")
    picture = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture)
    picture = picture.convert("RGB").convert("L" if channels == 1 else "RGB")
    scaled = Image.Image.resize if is_whole else ImageOps.fit
    picture = scaled(picture, (width, height), Image.Resampling.BILINEAR)
    return np.asarray(picture, np.float32).reshape(height, width, -1).transpose(2, 0, 1) / 255


def main(model, pictures):
    runtime = onnxruntime.InferenceSession(model)
    metadata = runtime.get_modelmeta().custom_metadata_map
    classes, shape = json.loads(metadata["classes"]), json.loads(metadata["input_shape"])
    is_whole = "keeps_pictures_whole" in metadata
    for path in pictures:
        images = prepared(path, *shape, is_whole)[None]
        (probabilities,) = runtime.run(None, {"images": images})[0]
        print(path, classes[probabilities.argmax()], f"{probabilities.max():.6f}", sep="\t")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("pictures", nargs="+")
    main(**vars(parser.parse_args()))
