"""Annotations in the formats of COCO, Pascal VOC and YOLO, as torchvision's detection dicts."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from ...._core.checks import option
from ...._core.errors import InvalidArgumentError
from ...targets.options import Options
from . import coco, voc, yolo
from .objects import ClassNumbers, Marked, as_dicts

_FORMATS = ("coco", "voc", "yolo", "yolo-segments", "yolo-pose")


class AnnotationFormat(NamedTuple):
    name: str
    classes: Any

    @staticmethod
    def stated(name: str | None, classes: Any) -> "AnnotationFormat | None":
        if name is None and classes is not None:
            raise InvalidArgumentError('classes is for annotations. Pass annotations="voc" too.')
        if name is None:
            return None
        ClassNumbers(classes)
        return AnnotationFormat(option("annotations", name, _FORMATS), classes)

    def read(self, targets: Sequence[Any], images: Sequence[Any], options: Options) -> list[Any]:
        """A dict for each image, with boxes in the `box_format` of the options."""
        marked = [Marked(image, index, options) for index, image in enumerate(images)]
        classes = ClassNumbers(self.classes)
        if self.name.startswith("yolo"):
            objects = yolo.read(targets, marked, classes, self.name.partition("-")[2], options)
        else:
            read = coco.read if self.name == "coco" else voc.read
            objects = [read(*pair, classes) for pair in zip(targets, marked, strict=True)]
        return as_dicts(objects, marked, options.box_format)
