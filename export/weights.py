"""Why a pruning gained nothing: weights that were zeroed but kept, and channel counts that suit the kernels badly."""

from typing import Dict, List, NamedTuple

import numpy as np
import onnx

from fruitjet.engines.editing import attribute
from fruitjet.engines.graph import decoding_nodes
from fruitjet.export.graph_facts import CONVOLUTIONS, stored_values

ALIGNMENT = 8  # FP16 kernels work on eight channels at a time
_NOTABLE_ZERO_SHARE = 0.05  # below this, zeros are tiny weights that a half-precision checkpoint rounded away


class WeightReport(NamedTuple):
    """Of the convolutions."""

    zero_share: float
    zeroed_filters: int  # output channels with no weight left
    unaligned_layers: Dict[str, int]  # name and output channels

    def explanations(self) -> List[str]:
        found = []
        if self.zero_share >= _NOTABLE_ZERO_SHARE:
            filters = f", {self.zeroed_filters} whole filters among them" if self.zeroed_filters else ""
            found.append(
                f"Sparse: {self.zero_share:.0%} of the weights are zero{filters}. They were never removed, so they "
                "take as much time and space as any others. Only pruning that removes whole channels saves work."
            )
        if self.unaligned_layers:
            widths = ", ".join(map(str, sorted(set(self.unaligned_layers.values()))))
            found.append(
                f"Unaligned: in {len(self.unaligned_layers)} of the layers, the channel count ({widths}) is not a "
                f"multiple of {ALIGNMENT}. Kernels pad such layers or take a slower path, which can cancel what "
                f"pruning saved. When pruning, round channel counts to {ALIGNMENT} or {2 * ALIGNMENT}."
            )
        return found


def examine_weights(graph: onnx.GraphProto) -> WeightReport:
    values, decoding = stored_values(graph), decoding_nodes(graph)
    # The last convolutions are as wide as the classes make them, so only the others can be aligned.
    hidden = {name for node in graph.node if node.output[0] not in decoding for name in node.input}
    zeros = total = zeroed_filters = 0
    unaligned = {}
    for node in graph.node:
        if node.op_type in CONVOLUTIONS and len(node.input) > 1 and node.input[1] in values:
            filters = _by_output_channel(node, values[node.input[1]])
            zeros, total = zeros + int((filters == 0).sum()), total + filters.size
            zeroed_filters += int((~filters.any(axis=1)).sum())
            if node.output[0] in hidden and len(filters) % ALIGNMENT:
                unaligned[node.name or node.output[0]] = len(filters)
    return WeightReport(zeros / max(total, 1), zeroed_filters, unaligned)


def _by_output_channel(node: onnx.NodeProto, weights: np.ndarray) -> np.ndarray:
    if node.op_type == "Conv":
        return weights.reshape(len(weights), -1)
    groups, per_group = attribute(node, "group", 1), weights.shape[1]  # a transposed one stores (in, out / groups, ...)
    return weights.reshape(groups, len(weights) // groups, per_group, -1).swapaxes(1, 2).reshape(groups * per_group, -1)
