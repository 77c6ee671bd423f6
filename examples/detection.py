"""COCO's JSON into Mask R-CNN, and then validation through a letterbox and back.

The predictions are carried back to each photograph with `invert`, and pycocotools scores them
there. The true boxes, passed off as predictions, score 1.
"""

import contextlib
import io
import tempfile
from collections.abc import Callable
from pathlib import Path

import torch
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from scenes import CLASSES, coco_rows, options, train, write_coco
from torch.utils.data import DataLoader
from torchvision import ops
from torchvision.models.detection import MaskRCNN
from torchvision.models.detection.backbone_utils import resnet_fpn_backbone

import exactaug as ea

BATCH = 4


def recipe(size: int) -> ea.Compose:
    stages = [
        ea.ScaleJitter(size, (0.5, 2)),
        ea.Crop(size, pad_if_needed=True),
        ea.HorizontalFlip(),
        ea.Maybe(ea.Rotate(20), 0.5),
        ea.ColorJitter(0.3, 0.3, 0.3),
    ]
    return ea.Compose(stages, torch.float32)


def mean_average_precision(
    predict: Callable, rows: list[dict], annotations: Path, size: int
) -> float:
    """`predict(images, targets)` gives a dict of boxes, labels and scores for each image."""
    letterbox = ea.Compose([ea.Letterbox(size)], torch.float32)
    collate = ea.collate(letterbox, annotations="coco", return_params=True)
    results = []
    for batch in DataLoader(rows, BATCH, collate_fn=collate):
        predictions = predict(batch["image"], batch["annotations"])
        in_photographs = letterbox.invert(batch["params"], instances=predictions)
        for found, target in zip(in_photographs, batch["annotations"], strict=True):
            boxes = ops.box_convert(found["boxes"], "xyxy", "xywh").tolist()
            results += [
                {"image_id": target["image_id"], "bbox": box, "category_id": label, "score": score}
                for box, label, score in zip(
                    boxes, found["labels"].tolist(), found["scores"].tolist(), strict=True
                )
            ]
    if not results:
        return 0
    with contextlib.redirect_stdout(io.StringIO()):
        truth = COCO(annotations)
        evaluation = COCOeval(truth, truth.loadRes(results), "bbox")
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
    return evaluation.stats[0]


def the_truth(images: torch.Tensor, targets: list[dict]) -> list[dict]:
    return [each | {"scores": torch.ones(len(each["boxes"]))} for each in targets]


def main(size: int, steps: int, out: str) -> tuple[list[float], float, float]:
    torch.manual_seed(0)
    backbone = resnet_fpn_backbone(backbone_name="resnet18", weights=None, trainable_layers=5)
    few = {
        "box_batch_size_per_image": 32,
        "rpn_post_nms_top_n_test": 50,
        "box_detections_per_img": 5,
    }
    model = MaskRCNN(backbone, len(CLASSES), min_size=size, **few)
    optimiser = torch.optim.SGD(model.parameters(), 0.001)
    with tempfile.TemporaryDirectory() as folder:
        annotations = write_coco(Path(folder), BATCH * steps)
        rows = coco_rows(Path(folder), annotations)
        reading = {"annotations": "coco", "min_visibility": 0.1}
        loader = DataLoader(
            rows, BATCH, shuffle=True, collate_fn=ea.collate(recipe(size), **reading)
        )
        batches = ((batch["image"], batch["annotations"]) for batch in loader)
        losses = train(optimiser, batches, lambda images, found: sum(model(images, found).values()))
        ea.preview(recipe(size), rows[:BATCH], **reading).save(out)

        model.eval().requires_grad_(False)
        of_truth = mean_average_precision(the_truth, rows, annotations, size)
        of_model = mean_average_precision(lambda images, _: model(images), rows, annotations, size)
    print(
        f"mAP: {of_truth:.3f} for the true boxes, {of_model:.3f} for the model after {steps} steps."
    )
    print(f"A preview is in {out}.")
    return losses, of_truth, of_model


if __name__ == "__main__":
    main(**options(__doc__, 256, "detection.png"))
