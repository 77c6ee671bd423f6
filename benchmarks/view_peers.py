"""The views of SimCLR and of DINO in the other libraries."""

import os
from typing import Any

import cv2
import simplejpeg
from peers import MEAN, STD
from photograph_peers import Peer, with_pillow
from view_recipes import VIEWS, View

os.environ["LIGHTLY_DID_VERSION_CHECK"] = "True"


def with_albumentations(work: str) -> Peer:
    import albumentations as a

    def chain(view: View) -> Any:
        how = cv2.INTER_CUBIC if view.interpolation == "bicubic" else cv2.INTER_LINEAR
        stages = [
            a.RandomResizedCrop((view.size, view.size), view.scale, interpolation=how),
            a.HorizontalFlip(),
            a.ColorJitter(*view.jitter, p=0.8),
            a.ToGray(p=0.2),
            a.GaussianBlur(sigma_limit=(0.1, 2.0), p=view.blur),
            *[a.Solarize(p=view.solarize)] * bool(view.solarize),
        ]
        return a.Compose([*stages, a.Normalize(MEAN, STD), a.ToTensorV2()])

    chains = [chain(view) for view in VIEWS[work]]
    return Peer(
        simplejpeg.decode_jpeg,
        lambda image, y: ([each(image=image)["image"] for each in chains], y),
    )


def with_lightly(work: str) -> Peer:
    from lightly.transforms import DINOTransform, SimCLRTransform

    views = SimCLRTransform(224) if len(VIEWS[work]) == 2 else DINOTransform(n_local_views=8)
    return Peer(with_pillow, lambda image, label: (views(image), label))
