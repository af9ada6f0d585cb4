"""Small networks with layers to round, and photos for them."""

from pathlib import Path

import cv2
import numpy as np
from onnx import TensorProto, helper

from fruitjet.core.card import ModelCard
from fruitjet.engines.editing import GraphWriter, take_nodes
from fruitjet.export.int8.trials import Photos
from fruitjet.export.model_file import IR_VERSION, OPSET, write_model_file
from tests.support.blobs import NAMES, blob_graph, picture

SIDE = 64


class Network(GraphWriter):
    """Seeded random layers."""

    def __init__(self, seed=0):
        picture_input = helper.make_tensor_value_info("images", TensorProto.FLOAT, [1, 3, "height", "width"])
        outputs = [helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, "n", 4]) for name in ("boxes", "scores")]
        graph = helper.make_graph([], "network", [picture_input], outputs)
        self.model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=IR_VERSION)
        super().__init__(self.model.graph, "test")
        self.random = np.random.RandomState(seed)

    def ints(self, *values):
        return self.constant(values, np.int64)

    def conv(self, source, inputs, outputs, kernel=3, stride=1, group=1, bias=True, weights=None):
        shape = (outputs, inputs // group, kernel, kernel)
        if weights is None:
            weights = self.random.randn(*shape) * np.sqrt(3 / np.prod(shape[1:]))
        constants = [weights, self.random.randn(outputs) / 2] if bias else [weights]
        names = [self.constant(value, np.float32) for value in constants]
        return self.node("Conv", source, *names, pads=[kernel // 2] * 4, strides=[stride] * 2, group=group)

    def silu(self, source):
        return self.node("Mul", source, self.node("Sigmoid", source))

    def layer(self, *arguments, **options):
        return self.silu(self.conv(*arguments, **options))

    def finish(self, source, channels):
        """Ends as a detector does: a last convolution, then pixels and probabilities from one tensor."""
        last = self.node("Transpose", self.conv(source, channels, 4, kernel=1), perm=[0, 2, 3, 1])
        rows = self.node("Reshape", last, self.ints(1, -1, 4))
        self.node("Mul", rows, self.constant(100, np.float32), outputs=["boxes"])
        self.node("Sigmoid", rows, outputs=["scores"])
        return self.model


def yolo_like():
    """Has a shortcut, pooling, upsampling and concatenation. Five of its six convolutions can be rounded."""
    net = Network()
    stem = net.layer("images", 3, 16, stride=2)
    summed = net.node("Add", stem, net.layer(stem, 16, 16))
    deep = net.layer(summed, 16, 16, stride=2)
    pooled = net.node("MaxPool", deep, kernel_shape=[5, 5], pads=[2] * 4)
    mixed = net.layer(net.node("Concat", deep, pooled, axis=1), 32, 8, kernel=1)
    nearest = {"mode": "nearest", "coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    doubled = net.node("Resize", mixed, "", net.constant([1, 1, 2, 2], np.float32), **nearest)
    return net.finish(net.layer(net.node("Concat", doubled, summed, axis=1), 24, 16), 16)


def write_network(path, model, size=SIDE, **card):
    write_model_file(model, ModelCard(("a", "b", "c", "d"), 32, size, "a test", **card), path)
    return path


def noise_photos(folder, count=6, brightest=255):
    random = np.random.RandomState(1)
    paths = [Path(folder) / f"{index}.png" for index in range(count)]
    for path in paths:
        cv2.imwrite(str(path), cv2.resize(random.randint(0, brightest + 1, (6, 8, 3)).astype(np.uint8), (80, 60)))
    return Photos(paths, lambda frame: type(frame)(SIDE, SIDE))


def write_deep_blob_model(path, outliers=(1,) * 8, **card):
    """The blob detector behind layers that pass the picture on.

    Each adds a channel that nothing reads, `outlier` times as bright as red, which coarsens that map's steps.
    """
    model = blob_graph()
    colours, *decoding = take_nodes(model.graph)
    writer, source = GraphWriter(model.graph, "test"), "images"
    for index, outlier in enumerate(outliers):
        weights = np.eye(4, 4 if index else 3)
        weights[3] = outlier * weights[0]
        source = writer.node(
            "Conv", source, writer.constant(weights[..., None, None], np.float32), outputs=[f"layer{index}"]
        )
    colours.input[0] = writer.node("Slice", source, *(writer.constant([value], np.int64) for value in (0, 3, 1)))
    model.graph.node.extend([colours, *decoding])
    write_model_file(model, ModelCard(NAMES, 32, SIDE, "a test", **card), path)
    return path


def write_blob_photos(folder, split="", count=6, labelled=True, red=255, seed=0):
    """YOLO data with a red and a green box in each photo."""
    random = np.random.RandomState(seed)
    for index in range(count):
        left, top = random.randint(0, 12, 2)
        boxes = {"red": (left, top, left + 20, top + 16), "green": (36, top + 14, 44 + left, 46)}
        image = picture(48, SIDE, **boxes)
        image[image[..., 2] == 255] = (0, 0, red)
        (folder / "images" / split).mkdir(parents=True, exist_ok=True)
        cv2.imwrite(str(folder / "images" / split / f"{index}.png"), image)
        if labelled:
            corners = np.array(list(boxes.values())) / ([SIDE, 48] * 2)
            rows = np.c_[[0, 1], (corners[:, :2] + corners[:, 2:]) / 2, corners[:, 2:] - corners[:, :2]]
            (folder / "labels" / split).mkdir(parents=True, exist_ok=True)
            np.savetxt(str(folder / "labels" / split / f"{index}.txt"), rows, "%d %f %f %f %f")
            (folder / "classes.txt").write_text("\n".join(NAMES))
    return folder
