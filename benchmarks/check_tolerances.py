"""How far rounding alone moves a model's outputs: python -m benchmarks.check_tolerances MODEL... [--photos FOLDER]

The engine check's tolerances must stay well above these errors. FP16 is simulated at its worst: every tensor before
the decoding is rounded, and convolutions also add up in FP16, one product at a time, as a Nano's GPU may.
"""

from pathlib import Path
from typing import Dict, List, Sequence

import click
import numpy as np
import onnx
import torch
import torch.nn.functional as F
from onnx import helper

from fruitjet.core.card import INPUT, read_card
from fruitjet.core.images import list_images, read_image
from fruitjet.core.letterbox import Shape, to_tensor
from fruitjet.engines.check import TOLERANCES, Errors, Outputs, measure, pattern, reference_outputs
from fruitjet.engines.editing import constants_of
from fruitjet.engines.graph import decoding_nodes, fix_shape
from fruitjet.engines.onnx_runtime import open_session

SHAPE = Shape(384, 640)
PHOTOS = 5


def rounded(array: np.ndarray) -> np.ndarray:
    return array.astype(np.float16).astype(np.float32) if array.dtype == np.float32 else array


def convolve_in_fp16(node: onnx.NodeProto, arrays: Sequence[np.ndarray]) -> np.ndarray:
    settings = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
    stride, padding, groups = settings["strides"][0], settings["pads"][0], settings["group"]
    image, weights, *bias = map(torch.tensor, arrays)
    side = weights.shape[2]
    patches = F.unfold(image, side, padding=padding, stride=stride).half().reshape(groups, 1, weights[0].numel(), -1)
    weights = weights.half().reshape(groups, len(weights) // groups, -1, 1)
    total = torch.zeros(*weights.shape[:2], patches.shape[3], dtype=torch.half)
    for index in range(weights.shape[2]):
        total.addcmul_(weights[:, :, index], patches[:, :, index])
    height = (image.shape[2] + 2 * padding - side) // stride + 1
    total = total.reshape(1, groups * weights.shape[1], height, -1).float()
    return (total + bias[0][:, None, None] if bias else total).numpy()


def run_node(model: onnx.ModelProto, node: onnx.NodeProto, inputs: Dict[str, np.ndarray]) -> List[np.ndarray]:
    types = {name: helper.np_dtype_to_tensor_dtype(array.dtype) for name, array in inputs.items()}
    declared = [helper.make_tensor_value_info(name, types[name], array.shape) for name, array in inputs.items()]
    graph = helper.make_graph([node], "node", declared, [onnx.ValueInfoProto(name=name) for name in node.output])
    alone = helper.make_model(graph, opset_imports=model.opset_import, ir_version=model.ir_version)
    return open_session(alone.SerializeToString()).run(None, inputs)


def simulate(model: onnx.ModelProto, picture: np.ndarray) -> Outputs:
    values = {**constants_of(model.graph), INPUT: to_tensor(picture, SHAPE)}
    decoding = decoding_nodes(model.graph)
    integer = {node.output[0] for node in model.graph.node if node.op_type == "DequantizeLinear"}
    for node in model.graph.node:
        inputs = {name: values[name] for name in node.input if name}
        is_exact = node.output[0] in decoding or node.op_type.endswith("uantizeLinear")
        if node.op_type == "Conv" and not is_exact and node.input[1] not in integer:
            outputs = [convolve_in_fp16(node, list(inputs.values()))]
        else:
            outputs = run_node(model, node, inputs)
        values.update(zip(node.output, outputs if is_exact else map(rounded, outputs), strict=True))
    return values["boxes"][0], values["scores"][0]


@click.command(help=__doc__)
@click.argument("models", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@click.option("--photos", default="../shared/data/strawberries/images/val", type=click.Path(path_type=Path))
def main(models: Sequence[Path], photos: Path) -> None:
    pictures = [pattern(SHAPE), *map(read_image, list_images(photos)[:PHOTOS])]
    for path in models:
        model, precision = onnx.load(path), "int8" if read_card(path).precision == "int8" else "fp16"
        fixed, expected = fix_shape(model, SHAPE), reference_outputs(model.SerializeToString(), pictures, SHAPE)
        errors = [measure(simulate(fixed, picture), right) for picture, right in zip(pictures, expected, strict=True)]
        print(f"{path.name}, {precision.upper()}, the largest errors on {len(pictures)} pictures:")
        for name, error, tolerance in zip(Errors._fields, np.max(errors, axis=0), TOLERANCES[precision], strict=True):
            print(f"  {name:12} {error:.3f}, tolerance {tolerance}")


if __name__ == "__main__":
    main()
