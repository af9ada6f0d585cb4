"""Pictures of what a checkpoint sees in a photo: a Grad-CAM heat map, or a layer's feature maps."""

import math
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
import torch

from fruitjet.core.errors import FruitjetError
from fruitjet.core.letterbox import Letterbox, Shape, fit_shape, shape_of, to_tensor
from fruitjet.evaluation.names import name_key
from fruitjet.export.trainable_torch import load_trainable
from fruitjet.networks.saliency import feature_maps, grad_cam

GRID_SIDE = 4


class Explainer:
    def __init__(self, path: Path, photo: np.ndarray, size: int | None = None, code: Path | None = None) -> None:
        self._checkpoint = load_trainable(path, code)
        self._network = self._checkpoint.trainable
        self._photo = photo
        size = self._checkpoint.input_size(size)
        shape = self._checkpoint.fixed_shape or fit_shape(shape_of(photo), size, self._checkpoint.stride)
        self._letterbox = Letterbox.fit(shape_of(photo), shape)
        self._image = torch.from_numpy(to_tensor(photo, shape))

    def heat_map(self, layers: Sequence[int], classes: Sequence[str], conf: float) -> np.ndarray:
        """The photo, tinted from blue to red."""
        layers = layers or self._network.head_layers()
        heat = grad_cam(self._network, self._image, layers, self._class_ids(classes), conf)
        if not heat.any():
            raise FruitjetError(
                f"Nothing in this photo raises a score above {conf:g} through those layers. "
                "Use a lower --conf, or another --layer."
            )
        colours = self._coloured(heat.numpy(), shape_of(self._photo), cv2.COLORMAP_JET)
        return cv2.addWeighted(self._photo, 0.5, colours, 0.5, 0)

    def feature_grid(self, layers: Sequence[int]) -> np.ndarray:
        """For each layer a grid: the photo, the mean of all channels, then the channels that vary most."""
        return np.vstack([self._grid(layer) for layer in layers or self._network.head_layers()[:1]])

    def _grid(self, layer: int) -> np.ndarray:
        channels = feature_maps(self._network, self._image, layer).numpy()
        liveliest = channels[np.argsort(-channels.std((1, 2)))[: GRID_SIDE**2 - 2]]
        tile = Shape(*(math.ceil(side / 2) for side in self._letterbox.scaled))
        tiles = [cv2.resize(self._photo, tile[::-1], interpolation=cv2.INTER_AREA)]
        tiles += [self._coloured(plane, tile, cv2.COLORMAP_VIRIDIS) for plane in (channels.mean(0), *liveliest)]
        tiles += [np.zeros_like(tiles[0])] * (-len(tiles) % GRID_SIDE)
        return np.vstack([np.hstack(tiles[start : start + GRID_SIDE]) for start in range(0, len(tiles), GRID_SIDE)])

    def _coloured(self, plane: np.ndarray, shape: Shape, colour_map: int) -> np.ndarray:
        """The part of a map that lies over the photo, with its range stretched over the colours."""
        _, padded, scaled, top, left = self._letterbox
        whole = cv2.resize(plane, padded[::-1], interpolation=cv2.INTER_NEAREST)
        part = whole[top : top + scaled.height, left : left + scaled.width]
        levels = np.rint(255 * (part - part.min()) / (np.ptp(part) or 1)).astype(np.uint8)
        return cv2.applyColorMap(cv2.resize(levels, shape[::-1]), colour_map)

    def _class_ids(self, classes: Sequence[str]) -> list[int]:
        names = self._checkpoint.names
        keys, wanted = list(map(name_key, names)), list(map(name_key, classes))
        for name in classes:
            if name_key(name) not in keys:
                raise FruitjetError(f"The checkpoint has no class {name}. It has: {', '.join(names) or 'no names'}.")
        return [index for index, key in enumerate(keys) if key in wanted] or list(range(self._checkpoint.classes))
