"""The box around each shape that labelling tools draw."""

import math
from typing import Any, Dict, Iterable, List, Sequence, Tuple

from fruitjet.evaluation.datasets.annotations import Box
from fruitjet.evaluation.datasets.values import number

Corners = Tuple[float, ...]


def read_points(points: Any) -> List[Tuple[float, float]]:
    if (
        not isinstance(points, list)
        or len(points) < 2
        or not all(isinstance(each, list) and len(each) == 2 for each in points)
    ):
        raise ValueError("a shape needs two or more points, each with an x and a y")
    return [(number(x), number(y)) for x, y in points]


def around(points: Iterable[Sequence[float]]) -> Corners:
    """A rectangle may have been dragged from any of its corners, so it is read as a polygon is."""
    xs, ys = zip(*points)
    return min(xs), min(ys), max(xs), max(ys)


def around_ellipse(x: float, y: float, radius_x: float, radius_y: float, degrees: float = 0) -> Corners:
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    across, down = math.hypot(radius_x * cos, radius_y * sin), math.hypot(radius_x * sin, radius_y * cos)
    return x - across, y - down, x + across, y + down


def around_turned(corners: Corners, degrees: float) -> Corners:
    """For a rectangle that is turned about its centre."""
    left, top, right, bottom = corners
    cos, sin = abs(math.cos(math.radians(degrees))), abs(math.sin(math.radians(degrees)))
    across, down = ((right - left) * cos + (bottom - top) * sin) / 2, ((right - left) * sin + (bottom - top) * cos) / 2
    return (
        (left + right) / 2 - across,
        (top + bottom) / 2 - down,
        (left + right) / 2 + across,
        (top + bottom) / 2 + down,
    )


def join_parts(boxes: Sequence[Box]) -> List[Box]:
    """One box for the polygons of one class that share a group, as those of a fruit behind a stem do."""
    joined: Dict[object, Box] = {}
    for index, box in enumerate(boxes):
        key = index if box.group is None else (box.class_id, box.group)
        first = joined.get(key, box)
        ends = (first.corners[:2], first.corners[2:], box.corners[:2], box.corners[2:])
        joined[key] = box if first is box else first._replace(corners=around(ends))
    return list(joined.values())


def unsupported(shape: object) -> ValueError:
    return ValueError(f"the shape `{shape}` is not supported. Delete it, or draw it as a rectangle or a polygon")
