"""Merges the detections of overlapping tiles, so that each object has one whole box.

A box's margin is its distance from the nearest edge of its tile, counting only edges that lie inside the frame. A box
with no margin is cut: it is a piece of an object that goes on in the next tile.
"""

from functools import lru_cache
from typing import List, NamedTuple, Sequence, Tuple

import numpy as np

from fruitjet.core.detections import Detections, box_iou
from fruitjet.core.nms import suppress
from fruitjet.core.pairing import share_inside, take_greedily

Corners = Tuple[int, int, int, int]

_INWARDS = np.array([1, 1, -1, -1], np.float32)
_FAR = 1e6  # pixels: where the frame's own edges are taken to be, since they cut nothing
_EDGE_SHARE = 1 / 200  # of a tile's side: a model's box stops about this short of an edge that cuts its object
_SAME_OBJECT_IOU = 0.5
_LARGE_SHARE = 1 / 4  # of a tile's side: a model may take part of an object of this size for a whole one
_CLEAR_SHARE = 1 / 24  # of the frame's long side: the shrunken frame still shows an object of this size clearly
_INSIDE_SHARE = 0.7  # of a piece's area
_PIECE_HANDICAP = 0.5  # a piece gives way to a whole box that has this share of its score


class _Grid(NamedTuple):
    windows: np.ndarray  # float32 [tiles, 4]
    edges: np.ndarray  # the same, with the frame's own edges moved far out
    lines: List[np.ndarray]  # the distinct left, top, right and bottom `edges`, each as a column
    seams: List[Tuple[int, int, np.ndarray, np.ndarray]]  # two neighbours, and the limits of the strip they share
    side: float

    @property
    def tolerance(self) -> float:
        return max(2.0, self.side * _EDGE_SHARE)

    @property
    def large_side(self) -> float:
        """The whole frame's boxes count only if they are longer than this. Tiles see smaller objects far better."""
        return min(_LARGE_SHARE * self.side, _CLEAR_SHARE * float(self.windows[-1].max()))


def merge_tiles(tiles: Sequence[Detections], whole: Detections, windows: Tuple[Corners, ...], iou: float) -> Detections:
    """Takes each tile's detections, in that tile's pixels, and those of the `whole` frame."""
    grid = _grid(windows)
    tile_ids = np.repeat(np.arange(len(tiles)), [len(each) for each in tiles])
    found = _concatenate(tiles)
    if len(found):
        found.boxes[:] += grid.windows[tile_ids][:, [0, 1, 0, 1]]
        found = _best_views(found, tile_ids, _objects(found, tile_ids, grid), grid)
    large = whole[_long_sides(whole.boxes) > grid.large_side]
    if len(large):
        found = _with_large(_without_parts(found, large, grid), large, grid)
    return suppress(found, iou)


@lru_cache(maxsize=64)
def _grid(corners: Tuple[Corners, ...]) -> _Grid:
    windows = np.array(corners, np.float32)
    edges = np.where(windows == (0, 0, *windows[-1, 2:]), -_FAR * _INWARDS, windows)
    columns = int((windows[:, 1] == 0).sum())
    across = [(tile, tile + 1) for tile in range(len(windows)) if (tile + 1) % columns]
    down = [(tile, tile + columns) for tile in range(len(windows) - columns)]
    seams = [(one, other, np.tile(windows[other, :2], 2), np.tile(windows[one, 2:], 2)) for one, other in across + down]
    return _Grid(windows, edges, [np.unique(side)[:, None] for side in edges.T], seams, float(windows[0, 2:].max()))


def _concatenate(parts: Sequence[Detections]) -> Detections:
    return Detections(*map(np.concatenate, zip(*((part.boxes, part.scores, part.class_ids) for part in parts))))


def _objects(found: Detections, tile_ids: np.ndarray, grid: _Grid) -> np.ndarray:
    """A number for each box, shared by all the boxes of one object."""
    objects = np.arange(len(found))
    links = _links(found, tile_ids, grid)
    while (objects[links[0]] != objects[links[1]]).any():
        np.minimum.at(objects, links, np.broadcast_to(objects[links].min(axis=0), links.shape))
    return objects


def _links(found: Detections, tile_ids: np.ndarray, grid: _Grid) -> np.ndarray:
    """Pairs of rows, as [2, pairs]: boxes of two neighbours that agree within the strip that both tiles see."""
    starts = np.searchsorted(tile_ids, np.arange(len(grid.windows) + 1)).tolist()
    links, seams, ious = [np.empty((2, 0), np.int64)], [np.empty(0, np.int64)], [np.empty(0)]
    for number, (one, other, low, high) in enumerate(grid.seams):
        if starts[one] < starts[one + 1] and starts[other] < starts[other + 1]:
            rows, parts = _in_strip(found.boxes, starts[one], starts[one + 1], low, high)
            other_rows, other_parts = _in_strip(found.boxes, starts[other], starts[other + 1], low, high)
            overlaps = box_iou(parts, other_parts) * (found.class_ids[rows, None] == found.class_ids[other_rows])
            first, second = np.nonzero(overlaps > _SAME_OBJECT_IOU)
            links.append(np.array([rows[first], other_rows[second]]))
            seams.append(np.full(len(first), number))
            ious.append(overlaps[first, second])
    return _best_partners(np.hstack(links), np.hstack(seams), np.hstack(ious), found.scores)


def _best_partners(links: np.ndarray, seams: np.ndarray, ious: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Leaves each box one partner across each seam. Confident boxes that agree well choose first."""
    order = np.argsort(-scores[links].sum(axis=0) * ious, kind="stable")
    return links[:, order[take_greedily(*(links + seams * len(scores))[:, order])]]


def _in_strip(boxes: np.ndarray, start: int, stop: int, low: np.ndarray, high: np.ndarray) -> Tuple[np.ndarray, ...]:
    parts = np.minimum(np.maximum(boxes[start:stop], low), high)
    (rows,) = ((parts[:, 2] > parts[:, 0]) & (parts[:, 3] > parts[:, 1])).nonzero()
    return rows + start, parts[rows]


def _best_views(found: Detections, tile_ids: np.ndarray, objects: np.ndarray, grid: _Grid) -> Detections:
    """For each object, the box with the widest margin, or the union of its pieces if every tile cuts it.

    The tile with the best view also decides whether the object is there. Taking the best score of all views would give
    each false alarm near a seam several chances.
    """
    margins = ((found.boxes - grid.edges[tile_ids]) * _INWARDS).min(axis=1)
    order = np.lexsort((-margins, objects))
    firsts = np.flatnonzero(np.diff(objects[order], prepend=-1))
    views, best, margins = found[order], found[order[firsts]], margins[order[firsts]]
    is_cut = margins < grid.tolerance
    union = np.hstack(
        [np.minimum.reduceat(views.boxes[:, :2], firsts), np.maximum.reduceat(views.boxes[:, 2:], firsts)]
    )
    best.boxes[is_cut], best.scores[is_cut] = union[is_cut], np.maximum.reduceat(views.scores, firsts)[is_cut]
    return best[_widest_margins(best.boxes, grid) <= margins + 2 * grid.tolerance]


def _widest_margins(boxes: np.ndarray, grid: _Grid) -> np.ndarray:
    """The margin that each box has in the tile that suits it best. Rows and columns can be chosen independently."""
    left, top, right, bottom = (side - lines for side, lines in zip(boxes.T, grid.lines))
    return np.minimum(np.minimum(left, -right).max(axis=0), np.minimum(top, -bottom).max(axis=0))


def _without_parts(found: Detections, large: Detections, grid: _Grid) -> Detections:
    """Drops each large box that lies inside a better one from the whole frame: a tile saw only part of that object.

    Such a box need not end at a seam. If it is a second object in front of the first, the whole frame shows that too.
    """
    (rows,) = (_long_sides(found.boxes) > _LARGE_SHARE * grid.side).nonzero()
    is_inside = share_inside(found.boxes[rows, None], large.boxes) > _INSIDE_SHARE
    is_outscored = (found.class_ids[rows, None] == large.class_ids) & (found.scores[rows, None] < large.scores)
    kept = np.ones(len(found), bool)
    kept[rows] = ~(is_inside & is_outscored).any(axis=1)
    return found[kept]


def _with_large(found: Detections, large: Detections, grid: _Grid) -> Detections:
    """Adds the whole frame's large boxes. Where tiles found the same object, the better score wins.

    The arrays have an entry for each overlapping pair: a `rival` from the tiles, and a `holder` from the whole frame.
    """
    is_piece = _may_be_pieces(found.boxes, grid)
    may_be_large = _long_sides(found.boxes) > _SAME_OBJECT_IOU * grid.large_side
    (rows,) = (is_piece | may_be_large).nonzero()
    ious = box_iou(large.boxes, found.boxes[rows]) * (large.class_ids[:, None] == found.class_ids[rows])
    large_rows, columns = ious.nonzero()
    rows, ious = rows[columns], ious[large_rows, columns]
    rivals, holders, is_piece = found[rows], large[large_rows], is_piece[rows]
    is_same = (ious > _SAME_OBJECT_IOU) | is_piece & (share_inside(rivals.boxes, holders.boxes) > _INSIDE_SHARE)
    large_wins = holders.scores > rivals.scores * np.where(is_piece, _PIECE_HANDICAP, 1)
    kept, large_kept = np.ones(len(found), bool), np.ones(len(large), bool)
    large_kept[large_rows[is_same & ~large_wins]] = False
    kept[rows[is_same & large_kept[large_rows]]] = False
    return _concatenate([found[kept], large[large_kept]])


def _may_be_pieces(boxes: np.ndarray, grid: _Grid) -> np.ndarray:
    """Which boxes end at a tile's edge, and were not seen whole by another tile."""
    distances = (np.abs(boxes[:, side] - edges).min(axis=0) for side, edges in enumerate(grid.lines))
    return (np.min([*distances], axis=0) < grid.tolerance) & (_widest_margins(boxes, grid) < 3 * grid.tolerance)


def _long_sides(boxes: np.ndarray) -> np.ndarray:
    return (boxes[:, 2:] - boxes[:, :2]).max(axis=1)
