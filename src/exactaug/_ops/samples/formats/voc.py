"""Pascal VOC's annotation of an image: its XML file, or the dict that torchvision makes of it."""

import math
import os
from collections.abc import Mapping
from typing import Any
from xml.etree import ElementTree

import numpy as np
import torch

from ...._core.errors import InvalidFileError
from .objects import ClassNumbers, Marked, Objects

_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_OWN_CLASSES = ClassNumbers(
    """background aeroplane bicycle bird boat bottle bus car cat chair cow diningtable dog horse
    motorbike person pottedplant sheep sofa train tvmonitor""".split()  # noqa: SIM905
)


def read(target: Any, image: Marked, classes: ClassNumbers) -> Objects:
    if isinstance(target, (str, os.PathLike, bytes)):
        target = _parsed(target, image)
    annotation = target.get("annotation", target) if isinstance(target, Mapping) else None
    is_known = isinstance(annotation, Mapping) and (annotation is not target or "object" in target)
    if not is_known or annotation is None:
        image.refuse("the target", f"is {target!r:.80}. Pass VOCDetection's dict, or an XML file.")
    objects = annotation.get("object") or []
    classes = _OWN_CLASSES if classes.labels is None else classes
    corners, labels, flags = [], [], []
    for row, given in enumerate([objects] if isinstance(objects, Mapping) else objects):
        if not isinstance(given, Mapping) or not isinstance(given.get("name"), str):
            image.refuse(f'"name" of object {row}', "is missing. Give each object its class.")
        labels.append(classes.of(given["name"].strip(), image, f'"name" of object {row}'))
        corners.append(_box(given.get("bndbox"), image, row))
        flags.append(str(given.get("difficult")).strip().lower() in ("1", "true"))
    difficult = torch.from_numpy(np.array(flags, np.int64))
    return Objects(np.reshape(corners, (-1, 2, 2)), labels, {"difficult": difficult})


def _box(box: Any, image: Marked, row: int) -> list[float]:
    numbers = []
    for name in _CORNERS:
        text: Any = box.get(name) if isinstance(box, Mapping) else None
        try:
            number = float(text)
        except (TypeError, ValueError):
            number = math.nan
        if not math.isfinite(number):
            found = "is missing" if text is None else f"is {text!r:.80}"
            image.refuse(f'"{name}" in "bndbox" of object {row}', f"{found}. It must be a number.")
        numbers.append(number)
    if numbers[0] > numbers[2] or numbers[1] > numbers[3]:
        image.refuse(f'"bndbox" of object {row}', f"has the reversed corners {numbers}. Mend it.")
    return numbers


def _parsed(file: Any, image: Marked) -> dict[str, Any]:
    """As much of the XML as is read here."""
    is_path = not isinstance(file, bytes)
    try:
        root = ElementTree.parse(file).getroot() if is_path else ElementTree.fromstring(file)
    except (OSError, ValueError, ElementTree.ParseError) as error:
        name = f"{os.fsdecode(file)}, " if is_path else ""
        raise InvalidFileError(
            f"Cannot read {name}the annotation of {image.name}: {error}."
        ) from None
    if root.tag != "annotation":
        image.refuse("the XML", f"begins with <{root.tag}>. Pascal VOC's begins with <annotation>.")
    objects = [
        {
            "name": each.findtext("name"),
            "difficult": each.findtext("difficult"),
            "bndbox": {name: each.findtext(f"bndbox/{name}") for name in _CORNERS},
        }
        for each in root.findall("object")
    ]
    return {"object": objects}
