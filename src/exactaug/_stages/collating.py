"""A pipeline as a `DataLoader`'s collate function."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from PIL.Image import Image
from torch.utils.data import default_collate

from .._core.checks import option
from .._core.errors import InvalidArgumentError
from .._core.pictures.picture import Picture
from .._ops.randomness import Generator
from .._ops.targets.annotations import holds_instances
from .base import Stage
from .containers import as_stage
from .parse import parse


def collate(
    aug: Any,
    *,
    target: str = "labels",
    generator: Generator = None,
    mask_fill: float = 0,
    min_visibility: float = 0.0,
    flip_pairs: Sequence[Sequence[int]] = (),
    reduced_decoding: bool = False,
) -> Callable[[Sequence[Any]], Any]:
    """A `collate_fn` that decodes, augments and stacks the items of a data set.

    An item is an image of any kind that a list may hold, or a tuple that begins with one. `target`
    says what comes second: "labels", "masks", "aligned" or "instances", which dicts with boxes,
    masks or keypoints are taken for anyway. Whatever follows is collated as usual.

    >>> items = [(torch.rand(3, 40, 30), 0), (torch.rand(3, 25, 50), 1)]
    >>> images, labels = ea.collate(ea.ResizedCrop(16))(items)
    >>> images.shape, labels
    (torch.Size([2, 3, 16, 16]), tensor([0, 1]))
    """
    stage = parse(aug) if isinstance(aug, str) else as_stage(aug)
    options: dict[str, Any] = {
        "generator": generator,
        "mask_fill": mask_fill,
        "reduced_decoding": reduced_decoding,
    }
    options |= {"min_visibility": min_visibility, "flip_pairs": flip_pairs}
    return partial(
        _collated,
        stage,
        option("target", target, ("labels", "masks", "aligned", "instances")),
        options,
    )


def _collated(stage: Stage, target: str, options: dict[str, Any], items: Sequence[Any]) -> Any:
    if not len(items) or not isinstance(items[0], (tuple, list)):
        return stage(list(items), **options)
    if len({len(item) for item in items}) > 1 or len(items[0]) < 2:
        raise InvalidArgumentError("The data set's items must all be (image, target), or images.")
    images, second, *others = map(list, zip(*items, strict=True))
    if target == "labels" and any(map(holds_instances, second)):
        target = "instances"
    elif target == "labels":
        is_plane = len(shape := getattr(second[0], "shape", ())) >= 2
        is_plane = is_plane and tuple(shape[-2:]) == Picture(images[0], "images[0]").shape[1:]
        if is_plane or isinstance(second[0], Image):
            raise InvalidArgumentError(
                'The items hold a picture beside the image. Pass target="masks" or "aligned".'
            )
        second = default_collate(second)
    return (*stage(images, **{target: second}, **options), *map(default_collate, others))
