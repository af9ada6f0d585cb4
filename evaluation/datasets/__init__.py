"""Reads labelled photos in YOLO, Pascal VOC and COCO form."""

from fruitjet.evaluation.datasets.dataset import Dataset, Sample, UnlabelledError
from fruitjet.evaluation.datasets.loading import load_dataset, name_of, splits

__all__ = ["Dataset", "Sample", "UnlabelledError", "load_dataset", "name_of", "splits"]
