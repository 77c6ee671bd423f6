"""One image's dict of instances: checked on the way in, and rebuilt in the user's own types."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..._core.errors import DimensionMismatchError, InvalidArgumentError, warn
from ..._core.tensors import Shape, as_images, is_marked, marked, unmarked

GEOMETRY = ("boxes", "masks", "keypoints")
_SHAPES = {"boxes": "(n, 4)", "masks": "(n, H, W)", "keypoints": "(n, K, 2) or (n, K, 3)"}
# These describe the image, though they have as many rows as one or two instances.
_OF_THE_IMAGE = ("image_id", "orig_size")
# Corners = a format's four numbers times this.
_TO_CORNERS = {
    "XYXY": np.eye(4),
    "XYWH": np.array([[1, 0, 1, 0], [0, 1, 0, 1], [0, 0, 1, 0], [0, 0, 0, 1.0]]),
    "CXCYWH": np.array([[1, 0, 1, 0], [0, 1, 0, 1], [-0.5, 0, 0.5, 0], [0, -0.5, 0, 0.5]]),
}
_FROM_CORNERS = {name: np.linalg.inv(matrix) for name, matrix in _TO_CORNERS.items()}
_LEAST_LARGE_SIDE = 16


def holds_instances(value: Any) -> bool:
    return isinstance(value, Mapping) and any(key in value for key in GEOMETRY)


class Annotation:
    """`columns` are its values with a row for each of its `count` instances. `boxes` (n, 2, 2) and
    `keypoints` (n, K, 3) are None where it has none."""

    def __init__(self, given: Any, name: str, sides: Shape) -> None:
        if not isinstance(given, Mapping):
            raise InvalidArgumentError(
                f"{name} is of type {type(given).__name__}. Pass a dict, with any of the keys "
                '"boxes", "labels", "masks" and "keypoints".'
            )
        self.given, self.name, self.sides = given, name, sides
        known = [key for key in (*GEOMETRY, "labels") if given.get(key) is not None]
        self.columns: dict[Any, Any] = {key: self._column(key) for key in known}
        self.count = len(self.columns[known[0]]) if known else 0
        for key in known:
            if len(self.columns[key]) != self.count:
                raise DimensionMismatchError(
                    f"{name}[{key!r}] has {len(self.columns[key])} rows, but {known[0]!r} has "
                    f"{self.count}. Give each a row for each instance."
                )
        for key, value in given.items():
            has_rows = isinstance(value, (Tensor, np.ndarray)) and value.shape[:1] == (self.count,)
            if has_rows and key not in known and key not in _OF_THE_IMAGE:
                self.columns[key] = value
        self.boxes = self._corners() if "boxes" in known else None
        self.keypoints = self._points() if "keypoints" in known and self.count else None

    def _column(self, key: str) -> Any:
        value, name = self.given[key], f"{self.name}[{key!r}]"
        if key == "labels" and isinstance(value, (list, tuple, np.ndarray)) and np.ndim(value):
            return value
        try:
            value = (
                value
                if isinstance(value, Tensor)
                else torch.as_tensor(as_images(np.asarray(value)))
            )
        except (TypeError, ValueError, RuntimeError) as error:
            raise InvalidArgumentError(f"{name} is no tensor of numbers: {error}") from None
        shape, canvas = tuple(value.shape), getattr(value, "canvas_size", self.sides)
        if shape == (0,) and key in GEOMETRY:
            return value.reshape(0, *{"boxes": (4,), "masks": self.sides, "keypoints": (0, 3)}[key])
        fits = {
            "boxes": shape[1:] == (4,),
            "masks": shape[1:] == self.sides or shape[:1] == (0,),
            "keypoints": shape[2:] in ((2,), (3,)),
        }
        if not fits.get(key, bool(shape)):
            raise DimensionMismatchError(
                f"{name} has shape {shape}. Pass {_SHAPES.get(key, '(n, …)')}, for an image of "
                f"{self.sides}."
            )
        if tuple(canvas) != self.sides:
            raise DimensionMismatchError(
                f"{name} has the canvas {canvas}, but the image is {self.sides}."
            )
        return value

    def _numbers(self, key: str) -> np.ndarray:
        values: Any = unmarked(self.columns[key])
        values = (values.float() if values.dtype == torch.bfloat16 else values).numpy(force=True)
        if not np.isfinite(values).all():
            row = np.argwhere(~np.isfinite(values))[0, 0]
            raise InvalidArgumentError(f"{self.name}[{key!r}] holds NaN or infinity in row {row}.")
        return values.astype(np.float64)

    def _format(self) -> str:
        name = getattr(getattr(self.columns["boxes"], "format", None), "name", "XYXY")
        if name not in _TO_CORNERS:
            raise InvalidArgumentError(f"{self.name}['boxes'] is {name}. Pass upright boxes.")
        return name

    def _corners(self) -> np.ndarray:
        corners = (self._numbers("boxes") @ _TO_CORNERS[self._format()]).reshape(-1, 2, 2)
        if (is_reversed := corners[:, 1] < corners[:, 0]).any():
            row = np.argwhere(is_reversed)[0, 0]
            raise InvalidArgumentError(
                f"{self.name}['boxes'] has reversed corners in row {row}: "
                f"{corners[row].ravel().tolist()}. Pass x₁ y₁ x₂ y₂, with x₁ ≤ x₂ and y₁ ≤ y₂."
            )
        is_small = corners.size and corners.max() <= 1.001 and min(self.sides) >= _LEAST_LARGE_SIDE
        if is_small and self.columns["boxes"].is_floating_point():
            warn(
                "An image's boxes all lie within 0…1, but pixels are expected. "
                "Multiply them by its width and height."
            )
        return corners

    def _points(self) -> np.ndarray:
        points = self._numbers("keypoints")
        return points if points.shape[2] == 3 else np.dstack([points, np.ones(points.shape[:2])])

    def rebuilt(
        self, geometry: dict[str, Any], sources: list[tuple["Annotation", list[int]]], sides: Shape
    ) -> dict[Any, Any]:
        """With the moved `geometry`, whose instances are these rows of these annotations."""
        likes = {key: value for source, _ in sources for key, value in source.columns.items()}
        result = {**self.given}
        for key, like in {**likes, **self.columns}.items():
            if lacking := [source.name for source, _ in sources if key not in source.columns]:
                if (
                    key in self.given
                    and key not in (*GEOMETRY, "labels")
                    and key not in self.columns
                ):
                    continue
                raise DimensionMismatchError(
                    f"{lacking[0]} has no {key!r} for its instances, but is mixed with an image "
                    "that has. Give all the dicts the same keys."
                )
            like = like if len(like) else likes.get(key, like)
            if key in GEOMETRY:
                owner = self if like is self.columns.get(key) else next(s for s, _ in sources)
                result[key] = owner._written(key, geometry[key], sides)
            else:
                result[key] = _rows_of([(s.columns[key], rows) for s, rows in sources], like)
        return result

    def _written(self, key: str, values: Any, sides: Shape) -> Tensor:
        like = self.columns[key]
        if key == "masks":
            return marked(
                torch.stack(values) if values else unmarked(like).new_zeros(0, *sides), like
            )
        if key == "boxes":
            values = values.reshape(-1, 4) @ _FROM_CORNERS[self._format()]
        else:
            values = values[..., : like.shape[2]] if len(values) else np.zeros((0, *like.shape[1:]))
        dtype = like.dtype if like.is_floating_point() else torch.float32
        result = torch.from_numpy(values).to(like.device, dtype, copy=True)
        if is_marked(like):
            vars(result := marked(result, like)).update(vars(like), canvas_size=tuple(sides))
        return result


def _rows_of(parts: Sequence[tuple[Any, list[int]]], like: Any) -> Any:
    if isinstance(like, (list, tuple)):
        return [values[row] for values, rows in parts for row in rows]
    taken = [values if rows == [*range(len(values))] else values[rows] for values, rows in parts]
    if isinstance(like, np.ndarray):
        return np.concatenate(taken or [like[:0]])
    return torch.cat([torch.as_tensor(each) for each in taken or [like[:0]]])
