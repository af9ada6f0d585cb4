"""A detector as a list of layers, each reading earlier ones, and a head."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fruitjet.core.errors import ModelError
from fruitjet.core.letterbox import PADDING
from fruitjet.networks.graph.layers import Constant, Operator
from fruitjet.networks.heads import Dense, Head, Level

# A layer's index, counted back from the reader if negative; or several sources, which are read as a list.
Source = int | Sequence["Source"]


class Network(nn.Module):
    labels: tuple[str, ...] = ()
    side: int | None = None

    def __init__(
        self,
        layers: Sequence[nn.Module],
        sources: Sequence[Source],
        head: Head,
        taps: Sequence[Source],
        labels: Sequence[str] = (),
        side: int | None = None,
    ) -> None:
        """`sources` says what each layer reads, and `taps` what each level of the head (or each branch) reads.

        A network that was read from a graph has `labels`, which say where each layer was in the original.
        One with a `side` has layers that run on a square of that size only.
        """
        super().__init__()
        self.layers = nn.ModuleList(layers)
        self.sources = tuple(sources)
        self.head = head
        self.taps = tuple(taps)
        self.labels = tuple(labels)
        self.side = side

    def maps(self, images: Tensor, keep_all: bool = True) -> list[Tensor]:
        """Every layer's output, for RGB images from 0 to 1. Without `keep_all`, only those that the head reads."""
        maps: list[Any] = []
        readers = enumerate(() if keep_all else (*self.sources, self.taps))
        last_reader = {index % max(reader, 1): reader for reader, source in readers for index in indices_in(source)}
        for number, (layer, source) in enumerate(zip(self.layers, self.sources, strict=True)):
            maps.append(layer(read_source(maps or [images], source)))
            for index in indices_in(source) if number else ():
                if last_reader.get(index % number) == number:
                    maps[index % number] = None  # a graph has hundreds of maps, and a batch of them fills the memory
        return maps

    def read_out(self, maps: list[Tensor]) -> list[Level]:
        return self.head(read_source(maps, self.taps))

    def raw(self, images: Tensor) -> list[Level]:
        """The head's maps before decoding."""
        height, width = images.shape[2:]
        if self.side is None or height == width == self.side:
            return self.read_out(self.maps(images, keep_all=False))
        if max(height, width) > self.side:
            raise ModelError(f"This network runs at {self.side}x{self.side} only, not at {height}x{width}.")
        levels = self.raw(F.pad(images, (0, self.side - width, 0, self.side - height), value=PADDING / 255))
        return [
            tuple(x[:, :, : height // stride, : width // stride] for x in level)
            for stride, level in zip(self.head.strides, levels, strict=True)
        ]

    def forward(self, images: Tensor) -> Dense:
        return self.head.decode(self.raw(images))

    def head_layers(self) -> list[int]:
        """For each level of the head, finest first, the last layer whose map reaches all of its branches."""
        lineage = [{0}]  # for each layer, those whose values it is computed from
        for number, (layer, source) in list(enumerate(zip(self.layers, self.sources, strict=True)))[1:]:
            earlier = set().union(*(lineage[index % number] for index in indices_in(source)))
            is_size = isinstance(layer, Operator) and layer.name == "Shape"
            lineage.append({number, *earlier} if earlier and not is_size else set())
        return [max(set.intersection(*(lineage[index] for index in indices_in(tap)))) for tap in self.taps]

    def feature_layers(self, maps: Sequence[Any]) -> list[int]:
        """The layers whose outputs are pictures. A graph also has layers for sizes, pooled values and attention."""
        read_by_head = self.head_layers()
        return [
            number
            for number, (layer, x) in enumerate(zip(self.layers, maps, strict=True))
            if number in read_by_head
            or (
                not isinstance(layer, Operator | Constant) and isinstance(x, Tensor) and min(x.shape[2:], default=1) > 1
            )
        ]

    def probe(self) -> Tensor:
        """Two small pictures of noise. The backbone may go down to a coarser stride than the head reads."""
        side = self.side or 2 * max(32, *self.head.strides)
        return torch.rand(2, 3, side, side, generator=torch.Generator().manual_seed(0))

    def label(self, name: str) -> str:
        """A submodule's name as users know it."""
        kind, number, *_ = [*name.split("."), ""]
        return self.labels[int(number)] if self.labels and kind == "layers" else name.removesuffix(".conv")


def read_source(maps: Any, source: Source) -> Any:
    return maps[source] if isinstance(source, int) else [read_source(maps, part) for part in source]


def indices_in(source: Source) -> Iterator[int]:
    if isinstance(source, int):
        yield source
    else:
        for part in source:
            yield from indices_in(part)
