"""Follows fruit across frames and counts each once."""

from fruitjet.runtime.tracking.classes import class_key, class_labels, count_objects, distinct
from fruitjet.runtime.tracking.tracker import Sighting, Tracked, Tracker

__all__ = ["Sighting", "Tracked", "Tracker", "class_key", "class_labels", "count_objects", "distinct"]
