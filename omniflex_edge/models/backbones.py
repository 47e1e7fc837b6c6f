"""Pretrained networks that take the place of a stem, and the blocks at which they can be cut."""

import os
import re
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from omniflex_edge.graph import Floats, Graph, Shape
from omniflex_edge.graph.quantization import real
from omniflex_edge.importers import refusals
from omniflex_edge.importers.keras import file as keras_file
from omniflex_edge.importers.keras.layers import KerasModel, parse
from omniflex_edge.models.cells import stride_of
from omniflex_edge.models.features import Features
from omniflex_edge.models.mobilenets import MobileNet
from omniflex_edge.models.spec import Backbone
from omniflex_edge.support import download, files
from omniflex_edge.support.errors import InputError, UnavailableError
from omniflex_edge.support.progress import log

_MOBILENETS = {
    str(network): network
    for version, widths in ((1, (0.25, 0.5, 0.75)), (2, (0.35, 0.5, 0.75)))
    for network in (MobileNet(version, width) for width in widths)
}
NAMES = tuple(_MOBILENETS)
DEFAULT = "mobilenet-v1-0.25"

_DEFAULT_TOKENS = 16
_COARSEST_CELLS = 16


@dataclass(frozen=True)
class Pretrained(ABC):
    name: str
    origin: str
    licence: Literal["Apache-2.0"] | None
    path: Path
    """Where its weights are, or will be once they are fetched."""
    block: int | None
    """The cut that the user asked for, if any."""

    @abstractmethod
    def _layers(self, input_shape: Shape) -> tuple[Graph, dict[int, str]]:
        """The graph, and the node that ends each block."""

    @abstractmethod
    def _arrays(self, graph: Graph) -> dict[str, Floats]:
        """At least the weights of `graph`, which is a cut."""

    def fetch(self) -> None:  # noqa: B027
        """Make sure that the weights are on disk. Raises `UnavailableError` when offline."""

    def cuts(self, input_shape: Shape) -> dict[int, Backbone]:
        """Shallowest first. A node has one name in all of them. They need no `fetch`."""
        graph, ends = self._layers(input_shape)
        places = {node.name: place for place, node in enumerate(graph.nodes, 1)}
        return {
            block: Backbone(
                name=self.name,
                cut=str(block),
                origin=self.origin,
                licence=self.licence,
                nodes=graph.nodes[: places[end]],
            )
            for block, end in ends.items()
        }

    def cut(self, input_shape: Shape) -> Backbone:
        """The cut that was asked for, or else the deepest that leaves a map of 16 positions."""
        cuts, (graph, ends) = self.cuts(input_shape), self._layers(input_shape)
        if self.block is None:
            sides = {block: graph.shapes[end][:2] for block, end in ends.items()}
            large = [block for block, (h, w) in sides.items() if h * w >= _DEFAULT_TOKENS]
            return cuts[max(large, default=min(cuts))]
        if self.block not in cuts:
            raise InputError(
                f"{self.name} has no block {self.block}: its blocks are {min(cuts)} to {max(cuts)}"
            )
        return cuts[self.block]

    def cut_for_cells(self, input_shape: Shape, share: float = 1.0) -> Backbone:
        """The cut that was asked for, or else this share of the blocks up to a stride of 16."""
        if self.block is not None:
            return self.cut(input_shape)
        cuts, (graph, ends) = self.cuts(input_shape), self._layers(input_shape)
        strides = {n: stride_of(input_shape[0], graph.shapes[end][0]) for n, end in ends.items()}
        fine = [block for block in cuts if strides[block] <= _COARSEST_CELLS] or [min(cuts)]
        return cuts[fine[max(round(share * len(fine)), 1) - 1]]

    def arrays(self, backbone: Backbone, input_shape: Shape) -> dict[str, Floats]:
        """The weights of one of `cuts(input_shape)`. This imports TensorFlow."""
        self.fetch()
        graph = Graph.chain(input_shape, backbone.nodes)
        arrays = self._arrays(graph)
        return {name: arrays[name] for name in graph.weight_shapes}

    def digest(self) -> str:
        """Of the file of weights."""
        self.fetch()
        return files.sha256(self.path)


@dataclass(frozen=True)
class _StoredMobileNet(Pretrained):
    network: MobileNet

    def _layers(self, input_shape: Shape) -> tuple[Graph, dict[int, str]]:
        if input_shape[2] not in (1, 3):
            raise InputError(
                f"{self.name} takes colour or gray pictures, not ones of {input_shape[2]} channels"
            )
        return self.network.layers(input_shape)

    def _arrays(self, graph: Graph) -> dict[str, Floats]:
        file = keras_file.read(self.path)
        if not self.network.suits(file):
            raise InputError(f"{self.path} does not hold the weights of {self.network}: delete it")
        arrays = self.network.load(file)
        if graph.input_shape[2] == 1:
            # A gray picture is a colour one whose channels are equal.
            arrays["entry_kernel"] = arrays["entry_kernel"].sum(2, keepdims=True)
        return arrays


class _PublishedMobileNet(_StoredMobileNet):
    def fetch(self) -> None:
        """Keras's own download has no time limit, and leaves half a file if it is killed."""
        if self.path.is_file():
            return
        url = download.mirrored("backbones", self.path.name) or self.network.url
        log.info(f"Downloading the weights of {self.name} ({self.licence}) from {url}")
        try:
            with files.replacing(self.path) as temporary:
                if reason := download.fetch(url, temporary):
                    raise UnavailableError(reason)
                if not self.network.suits(keras_file.read(temporary)):
                    raise InputError("another network")
            return
        except UnavailableError as error:
            reason = str(error)
        except OSError as error:
            reason = f"the folder cannot be written ({error.strerror or error})"
        except InputError:
            reason = "what arrived is not that file"
        raise UnavailableError(
            f"cannot download the weights of {self.name}: {reason}. Fetch {url} by hand, "
            f"and put it at {self.path}"
        )


@dataclass(frozen=True)
class _OwnNetwork(Pretrained):
    model: KerasModel

    def _layers(self, input_shape: Shape) -> tuple[Graph, dict[int, str]]:
        with refusals.refusing(self.path):
            features = Features(self.model, input_shape)
        return features.network.graph, features.ends

    def _arrays(self, graph: Graph) -> dict[str, Floats]:
        with refusals.refusing(self.path):
            features = Features(self.model, graph.input_shape)
            features.prove()
        black, white = (np.round(end, 2) for end in features.pixels[:2])
        order = ", in the order blue, green, red" * features.pixels.bgr
        log.info(f"{self.name} gets {black} for black and {white} for white{order}.")
        return {name: real(array) for name, array in features.network.arrays.items()}


def split(text: str | os.PathLike[str]) -> tuple[str, int | None]:
    """A name or a file, and the block that `:BLOCK` after it chooses."""
    source = os.fspath(text)
    if (match := re.fullmatch(r"(.+):(\d{1,4})", source)) and not Path(source).is_file():
        return match[1], int(match[2])
    return source, None


def find(text: str | os.PathLike[str]) -> Pretrained:
    source, block = split(text)
    if network := _MOBILENETS.get(source.strip().lower()):
        home = Path(os.environ.get("KERAS_HOME") or "~/.keras").expanduser()
        origin = f"Google's ImageNet weights, as keras.applications has them: {network.url}"
        path = home / "models" / network.file_name
        return _PublishedMobileNet(str(network), origin, "Apache-2.0", path, block, network)
    if not Path(source).exists():
        raise InputError(f"the backbone {source!r} is neither a file nor one of {', '.join(NAMES)}")
    return _from_file(Path(source), block)


def cached(name: str) -> bool:
    """Whether a backbone can be used without a download."""
    return find(name).path.is_file()


def _from_file(path: Path, block: int | None) -> Pretrained:
    file = keras_file.read(path)
    origin = f"the file {refusals.printable(path.name, 255)} (SHA-256 {files.sha256(path)})"
    described = refusals.printable(path.name), origin, None, path.resolve(), block
    for network in _MOBILENETS.values():
        if file.config is None and network.suits(file):
            return _StoredMobileNet(*described, network)
    with refusals.refusing(path):
        return _OwnNetwork(*described, parse(file))
