"""Finds the photos that a label file names."""

from collections import defaultdict
from pathlib import Path
from typing import DefaultDict, List, Optional, Sequence, Tuple

from fruitjet.core.images import list_images
from fruitjet.evaluation.datasets.paths import parts_of, split_of


class PhotoFinder:
    """Finds a photo by its file name, since the folders before it are often those of another machine."""

    def __init__(self, root: Path, split: Optional[str]) -> None:
        self._root = root
        self._split = split
        self._by_name: DefaultDict[str, List[Path]] = defaultdict(list)
        for photo in list_images(root):
            self._by_name[photo.name.lower()].append(photo)

    def find(self, written: str) -> Path:
        parts = parts_of(written)
        namesakes = self._by_name.get(parts[-1].lower()) if parts else None
        if not namesakes:
            raise ValueError(f"there is no photo {written} under {self._root}")
        if len(namesakes) == 1:
            return namesakes[0]
        likeness = [self._likeness(photo, parts) for photo in namesakes]
        best = [photo for photo, alike in zip(namesakes, likeness) if alike == max(likeness)]
        if len(best) > 1:
            raise ValueError(f"{written} could be {best[0]} or {best[1]}")
        return best[0]

    def _likeness(self, photo: Path, parts: Sequence[str]) -> Tuple[int, bool, bool]:
        inside = photo.relative_to(self._root).parts
        shared_tail = sum(inside[-length:] == tuple(parts[-length:]) for length in range(1, len(parts) + 1))
        return shared_tail, split_of(inside[:-1]) == self._split, inside == tuple(parts)
