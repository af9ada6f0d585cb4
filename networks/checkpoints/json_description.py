"""A network's structure as JSON, and the network that such JSON describes.

A node names its `kind` from a fixed list, so reading one imports and calls nothing else. Users keep these files: the
names of kinds, settings, children and tensors may be added to, and never changed.
"""

import inspect
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from fruitjet.core.errors import ModelError
from fruitjet.networks import attention, blocks
from fruitjet.networks.checkpoints.saved_modules import LAYERS, setting_names
from fruitjet.networks.graph.layers import CentreToSides, Constant, JointScore, Operator, PerPicture, Select
from fruitjet.networks.heads import AnchorHead, DistanceHead
from fruitjet.networks.network import Network

Node = dict[str, Any]

_BLOCKS: dict[str, type[nn.Module]] = {
    "Add": blocks.Add,
    "AnchorHead": AnchorHead,
    "Branches": blocks.Branches,
    "C2f": blocks.C2f,
    "Cascade": blocks.Cascade,
    "CentreToSides": CentreToSides,
    "ChannelAttention": attention.ChannelAttention,
    "CoarseGate": attention.CoarseGate,
    "Concat": blocks.Concat,
    "Constant": Constant,
    "ConvUnit": blocks.ConvUnit,
    "DepthToSpace": blocks.DepthToSpace,
    "DistanceHead": DistanceHead,
    "Fork": blocks.Fork,
    "Gate": attention.Gate,
    "GatedAdd": blocks.GatedAdd,
    "Grey": blocks.Grey,
    "GuidedFusion": attention.GuidedFusion,
    "JointScore": JointScore,
    "ModuleList": nn.ModuleList,
    "Network": Network,
    "Operator": Operator,
    "ParallelConvs": blocks.ParallelConvs,
    "PartialConv": blocks.PartialConv,
    "PartialResidual": blocks.PartialResidual,
    "PerPicture": PerPicture,
    "PickAndAdd": blocks.PickAndAdd,
    "Residual": blocks.Residual,
    "Select": Select,
    "Sequential": nn.Sequential,
    "SpaceToDepth": blocks.SpaceToDepth,
    "SpatialAttention": attention.SpatialAttention,
}
_KINDS = LAYERS | _BLOCKS
_NAMES = {kind: name for name, kind in _KINDS.items()}


def is_describable(module: nn.Module) -> bool:
    return all(type(part) in _NAMES for part in module.modules())


def describe(module: nn.Module) -> Node:
    if type(module) not in _NAMES:
        raise ModelError(
            f"The network holds a {type(module).__name__}, which is not one of fruitjet's blocks and cannot be saved. "
            "Use a network made of stock blocks."
        )
    name = _NAMES[type(module)]
    node = {"kind": name, "settings": _settings(module)}
    if name in _BLOCKS:
        node["children"] = {key: describe(child) for key, child in module._modules.items() if child is not None}
        node["parameters"] = [key for key, _ in module.named_parameters(recurse=False)]
        node["buffers"] = [key for key, _ in module.named_buffers(recurse=False)]
    return {key: value for key, value in node.items() if value}


def _settings(module: nn.Module) -> dict[str, Any]:
    """Defaults are left out, so that a setting which a later PyTorch adds does not shut out an earlier one."""
    declared = inspect.signature(type(module)).parameters
    names = sorted(setting_names(type(module)) & vars(module).keys())
    settings = {name: getattr(module, name) for name in names if getattr(module, name) != declared[name].default}
    if isinstance(module, nn.Conv2d | nn.ConvTranspose2d | nn.Linear):
        settings["bias"] = module.bias is not None
    return settings


def assemble(node: Node, tensors: Mapping[str, Tensor]) -> nn.Module:
    with torch.device("meta"):  # nothing is allocated on the description's word alone
        module = _module(node, tensors, "")
    module.load_state_dict(tensors, assign=True)
    return module


def _module(node: Node, tensors: Mapping[str, Tensor], prefix: str) -> nn.Module:
    name = node["kind"]
    settings = {key: _tuples(value) for key, value in node.get("settings", {}).items()}
    kind = _KINDS.get(name)
    if kind is None:
        raise _unknown("block", name)
    # Skipping a setting would change the answers, and a `device` would allocate whatever size the file names.
    if unknown := settings.keys() - {"bias", *setting_names(kind) - {"device", "dtype"}}:
        raise _unknown("setting", f"{name}.{min(unknown)}")
    if name in LAYERS:
        return kind(**settings)
    block = kind.__new__(kind)  # a block's constructor only arranges the parts that follow
    nn.Module.__init__(block)
    vars(block).update(settings)
    for key, child in node.get("children", {}).items():
        block.add_module(key, _module(child, tensors, f"{prefix}{key}."))
    for key in node.get("parameters", ()):
        block.register_parameter(key, nn.Parameter(tensors[prefix + key]))
    for key in node.get("buffers", ()):
        block.register_buffer(key, tensors[prefix + key])
    return block


def _unknown(what: str, name: str) -> ModelError:
    return ModelError(f"The checkpoint holds a {what} that this fruitjet does not know ({name}). Upgrade fruitjet.")


def _tuples(value: Any) -> Any:
    return tuple(map(_tuples, value)) if isinstance(value, list) else value
