"""Each layer's channels before and after pruning, as a picture."""

from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure

from fruitjet.core.files import replacing
from fruitjet.training.pruning.pruner import Pruned

_ROW_INCHES = 0.17
_REMOVED, _KEPT = "#d3d9d4", "#009e73"


def chart_path(output: Path) -> Path:
    return output.with_suffix(".channels.svg")


@rc_context({"svg.fonttype": "none", "text.parse_math": False, "font.size": 8})  # layers' names stay text
def draw_channels(pruned: Pruned, path: Path) -> None:
    names, before, after = zip(*pruned.layers, strict=True)
    rows = range(len(names))
    figure = Figure(figsize=(7, 1 + _ROW_INCHES * len(names)))
    axes = figure.add_axes((0, 0, 1, 1))
    bars = axes.barh(rows, before, color=_REMOVED, tick_label=names, label="Removed")
    axes.barh(rows, after, color=_KEPT, label="Kept")
    axes.bar_label(bars, [f"{layer.after} of {layer.before}" for layer in pruned.layers], padding=3)
    axes.set(xlim=(0, 1.15 * max(before)), ylim=(len(names), -1), xlabel="Output channels")
    axes.set_title(f"{pruned.gflops_before:.2f} to {pruned.gflops_after:.2f} GFLOPs ({pruned.ratio:.2f}x)", size=12)
    axes.legend(loc="upper right")
    with replacing(path) as partial:
        figure.savefig(partial, format="svg", bbox_inches="tight")
