"""The engine runs any list of layers as the reference does, and refuses a list that it cannot trust."""

import numpy as np
import pytest
import reference_networks as reference
from helpers import JOHN, RATE, format1_model, hiss, read
from sounds import SOUNDS, beside

from edgesv import Error
from edgesv.model.model import load_model
from edgesv.native.binding import ffi
from edgesv.native.frontend import Frontend, Stream
from edgesv.native.network import Layer, Networks, pack_network, unpack_network

MODEL = load_model(None)
SETTINGS = MODEL.frontend_settings


def segment_of(frontend, samples, narrow=False):
    stream = Stream(frontend, narrow)
    stream.feed(np.asarray(samples, np.float32))
    (segment,) = stream.finish()
    return segment


def random_layers(seed=0):
    random = np.random.default_rng(seed)

    def layer(outputs, channels, **shape):
        depth = shape.get("taps", 1) * shape.get("span", 1) * channels
        return Layer(random.normal(0, depth**-0.5, (outputs, depth)), random.normal(0, 0.1, outputs), **shape)

    return [
        layer(48, 1, taps=5, stride=3, bands=64, span=7, band_stride=4),
        layer(48, 48, taps=3, dilation=2, bands=16, span=3, residual=True),
        layer(16, 48, bands=16, span=3, band_stride=2, rectify=False),
        layer(80, 128, taps=3, stride=2, bits=8),
        layer(80, 80, taps=5, dilation=7, residual=True),
        layer(80, 80, taps=3, dilation=2, residual=True, bits=8, rectify=False),
        layer(64, 80),
        layer(16, 64, attention=random.normal(0, 1, 16)),
        layer(192, 128, rectify=False, bits=8),
    ]


@pytest.mark.parametrize("which", ["random", "format 1"])
def test_a_speaker_network_follows_the_reference_at_every_length(kernel, which):
    """The lengths fall on both sides of the ends of the blocks."""
    networks = (
        format1_model().networks if which == "format 1" else Networks(None, pack_network(random_layers()))
    )
    frontend, samples = Frontend(SETTINGS, kernel, networks), read(JOHN[0])
    for end in (*range(17000, 19400, 480), len(samples)):
        _, expected, *_ = reference.heard(samples[:end], SETTINGS, networks)
        np.testing.assert_allclose(segment_of(frontend, samples[:end]).embedding, expected, atol=3e-4)


@pytest.mark.parametrize("narrow", [False, True])
def test_the_bundled_networks_follow_the_reference(kernel, narrow):
    samples = beside(read(JOHN[0]), SOUNDS["keypad"], decibels=10)
    samples = samples + hiss(len(samples) / RATE, samples.std() / 30)
    for end in range(len(samples) - 4 * 160, len(samples), 160):
        segment = segment_of(Frontend(SETTINGS, kernel, MODEL.networks), samples[:end], narrow)
        features, embedding, clarity = reference.heard(samples[:end], SETTINGS, MODEL.networks, narrow)
        np.testing.assert_allclose(segment.features, features, atol=3e-3)
        np.testing.assert_allclose(segment.embedding, embedding, atol=3e-4)
        assert segment.struct.clarity == pytest.approx(clarity, abs=0.01)
        assert segment.struct.narrow == narrow


@pytest.mark.parametrize("taps", [1, 9])
def test_the_largest_sums_of_bytes_do_not_overflow(kernel, taps):
    """Every input and every weight is as large as can be, in a layer of 512 inputs or of 4,608."""
    *_, pooling, last = random_layers()
    ones = Layer(np.zeros((512, 64)), np.ones(512))
    sums = Layer(np.outer(np.linspace(-1, 1, 64), np.ones(512 * taps)) / 512, np.zeros(64), taps, bits=8)
    networks, samples = Networks(None, pack_network([ones, sums, pooling, last])), read(JOHN[0])
    found = segment_of(Frontend(SETTINGS, kernel, networks), samples).embedding
    np.testing.assert_allclose(found, reference.heard(samples, SETTINGS, networks)[1], atol=3e-4)


def test_bytes_keep_each_weight_to_half_a_step():
    layers = random_layers()
    for given, found in zip(layers, unpack_network(pack_network(layers)), strict=True):
        step = np.abs(given.matrix).max(1, keepdims=True) / 127 if given.bits == 8 else 1e-6
        assert np.all(np.abs(found.matrix - given.matrix) <= 0.501 * step)
        assert found[2:-1] == given[2:-1]


@pytest.mark.parametrize(
    ("index", "field", "value", "cause"),
    [
        (0, "kind", 0, "out of range"),
        (3, "kind", 3, "newer"),
        (9, "kind", 1, "out of range"),
        (0, "taps", 4, "out of range"),
        (6, "stride", 2, "out of range"),
        (1, "stride", 2, "out of range"),
        (4, "dilation", 17, "out of range"),
        (0, "band_stride", 0, "out of range"),
        (0, "bits", 8, "out of range"),
        (3, "bits", 16, "out of range"),
        (3, "run", 0, "out of range"),
        (3, "channels", 127, "out of range"),
        (3, "span", 3, "out of range"),
        (6, "residual", 1, "out of range"),
        (7, "taps", 3, "out of range"),
        (8, "outputs", 176, "out of range"),
        (2, "matrix", 2, "damaged"),
        (8, "matrix", 0xFFFFFFFC, "damaged"),
        (8, "bias", 1 << 30, "damaged"),
        (7, "vector", 1 << 30, "damaged"),
    ],
)
def test_a_list_that_does_not_add_up_is_refused(index, field, value, cause):
    part = pack_network(random_layers())
    setattr(ffi.from_buffer("esv_layer[]", part)[index], field, value)
    with pytest.raises(Error, match=cause):
        Frontend(SETTINGS, networks=Networks(None, part))


def test_a_network_that_is_cut_off_misplaced_or_not_finite_is_refused():
    layers = random_layers()
    whole = pack_network(layers)
    layers[4].bias[-1] = np.nan
    for networks, cause in [
        (Networks(None, whole[:-4]), "damaged"),
        (Networks(None, whole[:100]), "damaged"),
        (Networks(whole, None), "out of range"),
        (Networks(None, MODEL.networks.cleaner), "out of range"),
        (Networks(None, pack_network(layers)), "NaN"),
    ]:
        with pytest.raises(Error, match=cause):
            Frontend(SETTINGS, networks=networks)
