"""A network as its part of a model file: a list of layers, then their weights."""

from collections.abc import Sequence
from itertools import takewhile
from typing import Any, NamedTuple

import numpy as np

from .binding import Bytes, Floats, aligned_bytes, check, ffi, lib

_LIST = f"esv_layer[{lib.ESV_MAX_LAYERS + 1}]"
_PANEL = 16
_RUNS = {8: 4, 32: 1}  # by bits: the neighbouring inputs whose weights lie together


class Layer(NamedTuple):
    """docs/formats.md describes the fields. A row of `matrix` is one output's: by tap, band and channel."""

    matrix: Floats
    bias: Floats
    taps: int = 1
    stride: int = 1
    dilation: int = 1
    bands: int = 1
    span: int = 1
    band_stride: int = 1
    rectify: bool = True
    residual: bool = False
    bits: int = 32
    attention: Floats | None = None  # it makes the layer a pooling


class Networks(NamedTuple):
    cleaner: Bytes | None = None
    speaker: Bytes | None = None

    def struct(self) -> Any:
        """An `esv_networks`, valid while these arrays live."""
        struct = ffi.new("esv_networks *")
        for name, part in self._asdict().items():
            if part is not None:
                check(
                    lib.esv_network_read(ffi.from_buffer(part), len(part), ffi.addressof(struct, name)), name
                )
        return struct


def _joined(layers: Any, weights: Any) -> Bytes:
    part = aligned_bytes(len(layers) + len(weights))
    return np.concatenate([np.frombuffer(piece, np.uint8) for piece in (layers, weights)], out=part)


def part_of(network: Any) -> Bytes | None:
    """A copy of an `esv_network`."""
    if not network.layers:
        return None
    return _joined(ffi.buffer(network.layers, ffi.sizeof(_LIST)), ffi.buffer(network.weights, network.size))


def pack_network(layers: Sequence[Layer]) -> Bytes:
    weights, listed = bytearray(), []

    def place(values: np.ndarray[Any, Any]) -> int:
        weights.extend(values.tobytes())
        return len(weights) - values.nbytes

    for layer in layers:
        fields, (outputs, depth) = layer._asdict(), layer.matrix.shape
        matrix, vector = layer.matrix.astype(np.float32), fields.pop("attention")
        fields["kind"] = lib.ESV_CONVOLUTION if vector is None else lib.ESV_POOLING
        if layer.bits == 8:
            vector = np.abs(matrix).max(1, initial=1e-20) / 127
            matrix = np.rint(matrix / vector[:, None]).astype(np.int8)
        run = fields["run"] = _RUNS[layer.bits]
        fields["matrix"] = place(matrix.reshape(-1, _PANEL, depth // run, run).swapaxes(1, 2))
        fields["bias"] = place(layer.bias.astype(np.float32))
        fields["vector"] = 0 if vector is None else place(vector.astype(np.float32))
        listed.append(fields | {"outputs": outputs, "channels": depth // (layer.taps * layer.span)})
    return _joined(ffi.buffer(ffi.new(_LIST, listed)), weights)


def unpack_network(part: Bytes) -> list[Layer]:
    """Of a part that a front end has checked."""
    weights, layers = part[ffi.sizeof(_LIST) :], []
    for own in takewhile(lambda layer: layer.kind, ffi.from_buffer(_LIST, part)):
        depth, kind = own.taps * own.span * own.channels, np.int8 if own.bits == 8 else np.float32
        packed = np.frombuffer(weights, kind, depth * own.outputs, own.matrix)
        panels = packed.reshape(own.outputs // _PANEL, -1, _PANEL, _RUNS[own.bits]).swapaxes(1, 2)
        bias, vector = (np.frombuffer(weights, np.float32, own.outputs, at) for at in (own.bias, own.vector))
        matrix = panels.reshape(-1, depth) * (vector[:, None] if own.bits == 8 else np.float32(1))
        shape = (getattr(own, name) for name in Layer._fields[2:-1])
        layer = Layer(matrix, bias, *shape)
        layers.append(layer._replace(attention=vector) if own.kind == lib.ESV_POOLING else layer)
    return layers
