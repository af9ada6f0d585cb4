"""Pairing one set of boxes with another, as merging tiles and scoring against labels both do."""

import numpy as np


def take_greedily(lefts: np.ndarray, rights: np.ndarray) -> np.ndarray:
    """Which pairs are taken by going through them in order and taking each whose two ends are still free.

    A pair that comes first for both its ends is certain, so each round takes all of those at once.
    """
    taken = np.zeros(len(lefts), bool)
    undecided = np.arange(len(lefts))
    while len(undecided):
        left, right = lefts[undecided], rights[undecided]
        certain = np.intersect1d(np.unique(left, return_index=True)[1], np.unique(right, return_index=True)[1])
        taken[undecided[certain]] = True
        undecided = undecided[~np.isin(left, left[certain]) & ~np.isin(right, right[certain])]
    return taken


def share_inside(boxes: np.ndarray, holders: np.ndarray) -> np.ndarray:
    """The share of each box's area that lies inside its holder. The two arrays of corners are broadcast together."""
    sides = np.minimum(boxes[..., 2:], holders[..., 2:]) - np.maximum(boxes[..., :2], holders[..., :2])
    return np.maximum(sides, 0).prod(axis=-1) / np.maximum((boxes[..., 2:] - boxes[..., :2]).prod(axis=-1), 1e-9)
