"""Reads labelled photos as the usual labelling tools save them."""

from fruitjet.evaluation.datasets.dataset import Dataset, Sample, UnlabelledError
from fruitjet.evaluation.datasets.loading import load_dataset, name_of, splits

__all__ = ["Dataset", "Sample", "UnlabelledError", "load_dataset", "name_of", "splits"]
