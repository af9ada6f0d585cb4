"""pycocotools, as the independent answer."""

import numpy as np
import pytest


def coco_average_precisions(truths, detections, classes, max_detections=100, sizes=(0, np.inf)):
    """As [IoU thresholds, classes that have labels]."""
    coco, cocoeval = (pytest.importorskip(f"pycocotools.{name}") for name in ("coco", "cocoeval"))

    def index(photos, field, values_of):
        entries = [
            {
                "image_id": image_id,
                "category_id": class_id,
                "bbox": [*box[:2], box[2] - box[0], box[3] - box[1]],
                "area": (box[2] - box[0]) * (box[3] - box[1]),
                field: value,
            }
            for image_id, photo in enumerate(photos)
            for box, class_id, value in zip(photo.boxes.tolist(), photo.class_ids.tolist(), values_of(photo).tolist())
        ]
        indexed = coco.COCO()
        indexed.dataset = {
            "images": [{"id": image_id} for image_id in range(len(photos))],
            "categories": [{"id": class_id} for class_id in range(classes)],
            "annotations": [{"id": number, **entry} for number, entry in enumerate(entries, 1)],
        }
        indexed.createIndex()
        return indexed

    labelled = index(truths, "iscrowd", lambda labels: labels.crowd.astype(int))
    evaluator = cocoeval.COCOeval(labelled, index(detections, "score", lambda found: found.scores), "bbox")
    evaluator.params.maxDets = [max_detections]
    evaluator.params.areaRng = [[side**2 for side in sizes]]
    evaluator.evaluate()
    evaluator.accumulate()
    averages = evaluator.eval["precision"][..., 0, 0].mean(axis=1)
    return averages[:, averages[0] >= 0]
