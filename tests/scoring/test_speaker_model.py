"""A user's ONNX speaker model. The tests make a tiny one, which compares how much each band varies."""

import os
import shutil
import subprocess
import sys
from copy import replace
from importlib.util import find_spec

import kaldi_native_fbank
import numpy as np
import onnx
import pytest
import soundfile
import soxr
from helpers import CORI, JOHN, RATE, STRANGER, read
from onnx import helper, numpy_helper
from stores import learn

import edgesv
from edgesv.audio.onnx import SpeakerModel
from edgesv.model import outside
from edgesv.model.model import load_model
from edgesv.native.binding import Memory, ffi, lib
from edgesv.native.settings import VOICE_MODES, Blend
from edgesv.people.transfer import EXPORT
from edgesv.storage.container import Container
from edgesv.storage.store import Store

needs_runtime = pytest.mark.skipif(not find_spec("onnxruntime"), reason="onnxruntime lacks this Python")
BALLAST = 3_000_000


def tiny(shape=("B", "T", 80), name="x", matrix=None, lengths=False, **metadata):
    time = 1 if isinstance(shape[2], int) else 2
    bands = shape[3 - time]
    matrix = np.eye(bands) - 1 / bands if matrix is None else matrix
    nodes = [
        helper.make_node("Abs", [name], ["size"]),
        helper.make_node("ReduceMean", ["size"], ["spread"], axes=[time], keepdims=0),
        helper.make_node("MatMul", ["spread", "matrix"], ["embs"]),
    ]
    inputs = [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)]
    inputs += [helper.make_tensor_value_info("length", onnx.TensorProto.INT64, ["B"])] * lengths
    outputs = [helper.make_tensor_value_info("embs", onnx.TensorProto.FLOAT, None)]
    graph = helper.make_graph(
        nodes, "tiny", inputs, outputs, [numpy_helper.from_array(np.float32(matrix), "matrix")]
    )
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 13)])
    helper.set_model_props(
        model, {"comment": " " * BALLAST} | {key: str(own) for key, own in metadata.items()}
    )
    return model.SerializeToString()


def altered(change):
    change(model := onnx.load_from_string(tiny()))
    return model.SerializeToString()


def with_outputs(*nodes):
    """Each node's result follows "embs" as one more output."""

    def change(model):
        model.graph.node.extend(nodes)
        model.graph.output.extend(helper.make_empty_tensor_value_info(node.output[0]) for node in nodes)

    return altered(change).replace(b"embs", b"mine")


def blended(folder, network=None, blend=Blend(0.5, 5, 0, -2)):  # noqa: B008
    network = network or tiny()
    own = outside.Outside(
        outside.digest(network), np.zeros(80, "f4"), dict.fromkeys(VOICE_MODES, blend), lambda: network
    )
    replace(load_model(None), outside=own).save(folder / "blended.esv")
    return folder / "blended.esv"


@pytest.fixture
def door(store):
    with edgesv.Verifier(store, model=(model := blended(store.parent))) as door:
        door.enroll("cori", CORI[:3])
        door.enroll("john", JOHN[:3])
    model.unlink()
    outside._loaded.clear()
    with edgesv.Verifier(store) as door:
        yield door


def kaldi(samples, window, bands=80, nemo=False):
    options = kaldi_native_fbank.FbankOptions()
    options.frame_opts.dither, options.frame_opts.window_type = 0, window
    options.mel_opts.num_bins, options.mel_opts.is_librosa = bands, nemo
    options.mel_opts.low_freq, options.frame_opts.remove_dc_offset = 20 * (not nemo), not nemo
    bank = kaldi_native_fbank.OnlineFbank(options)
    bank.accept_waveform(RATE, samples.tolist())
    return np.array([bank.get_frame(index) for index in range(bank.num_frames_ready)])


@needs_runtime
@pytest.mark.parametrize(
    ("network", "window", "scale", "normalised"),
    [
        ({}, "povey", 1, "mean"),
        ({"name": "feats"}, "hamming", 32768, "mean"),
        ({"framework": "wespeaker", "normalize_samples": 0}, "hamming", 32768, "mean"),
        ({"normalize_samples": 0, "feature_normalize_type": ""}, "povey", 32768, None),
        (
            {
                "shape": ("B", 64, "T"),
                "lengths": True,
                "framework": "nemo",
                "feature_normalize_type": "per_feature",
            },
            "hann",
            32768,
            "both",
        ),
    ],
)
def test_the_filter_banks_are_those_of_each_maker(network, window, scale, normalised):
    samples = read(JOHN[0])[RATE // 4 : 2 * RATE]
    samples = samples + np.random.default_rng(0).normal(0, 0.003, len(samples)).astype("f4")
    model, nemo = SpeakerModel(tiny(**network)), window == "hann"
    frames = np.arange((len(samples) - 400) // 160 + 1)
    level = np.ptp(samples[: 160 * len(frames)].reshape(-1, 160), axis=1).max()
    expected = kaldi(samples * scale / level, window, 64 if nemo else 80, nemo)
    expected -= expected.mean(0) if normalised else 0
    expected /= expected.std(0) if normalised == "both" else 1
    errors = abs(model.features(samples, frames) - expected)
    # NeMo keeps the DC offset, which we take out.
    assert (errors[:, 2:].mean() < 0.01) if nemo else (errors.max() < 0.01)
    assert np.linalg.norm(model.embedding(np.float32(expected))) == pytest.approx(1)


@needs_runtime
@pytest.mark.parametrize(
    ("network", "cause"),
    [
        (lambda: b"not a network", "cannot load"),
        (lambda: tiny(("B", 200, 80)), "exactly 200 frames"),
        (lambda: tiny(("B", "T", 128)), "8 to 80 bands"),
        (lambda: tiny(lengths=True), "must take filter banks"),
        (lambda: tiny(sample_rate=8000), "8000 Hz"),
        (lambda: tiny(feature_normalize_type="other"), "normalisation"),
        (lambda: tiny(matrix=np.full((80, 80), np.nan)), "NaN"),
        (lambda: tiny(matrix=np.ones((80, 1))), "one vector"),
        (lambda: tiny(window_stride_ms=20), "takes 80 every 20 ms"),
        (lambda: tiny(window_size_ms=10**12), "does not fit"),
        (lambda: altered(lambda model: model.graph.ClearField("output")), "no tensor of real numbers"),
        (lambda: altered(lambda model: setattr(model, "ir_version", 99)), "Unsupported model IR version"),
        (lambda: tiny().replace(b"Abs", b"A\xffs"), "cannot load"),
    ],
)
def test_a_network_that_does_not_fit_is_refused_with_the_reason(network, cause, capfd):
    with pytest.raises(edgesv.ModelError, match=cause):
        SpeakerModel(network()).embedding(np.ones((100, 80), "f4"))
    assert capfd.readouterr() == ("", "")


@needs_runtime
def test_a_label_after_the_embedding_is_passed_over():
    model = SpeakerModel(with_outputs(helper.make_node("ArgMax", ["embs"], ["label"], axis=1)))
    assert model.embedding(np.eye(80, dtype="f4")[:50]).shape == (80,)


@needs_runtime
def test_a_value_for_each_frame_is_no_embedding():
    model = SpeakerModel(with_outputs(helper.make_node("ReduceMean", ["size"], ["level"], axes=[2])))
    model.embedding(np.ones((100, 80), "f4"))
    with pytest.raises(edgesv.ModelError, match="100 values for one recording and 120 for another"):
        model.embedding(np.ones((120, 80), "f4"))


@needs_runtime
def test_weights_in_a_second_file_are_refused_even_in_the_working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(onnx.load_from_string(tiny()), "m.onnx", save_as_external_data=True, location="weights")
    with pytest.raises(edgesv.ModelError, match="its weights are in another file"):
        SpeakerModel((tmp_path / "m.onnx").read_bytes())


@needs_runtime
def test_a_forked_child_has_a_session_of_its_own_and_can_exit(door, store):
    code = """if 1:
        import os, signal, sys, edgesv
        from edgesv.model.outside import _loaded
        os.process_cpu_count = lambda: 2
        def session():
            with edgesv.Verifier(sys.argv[1]) as door:
                assert door.verify("cori", sys.argv[2])
            return [*_loaded.values()]
        parent = session()
        if not os.fork():
            signal.alarm(20)
            sys.exit(session() == parent)
        print(os.wait()[1])"""
    assert subprocess.check_output([sys.executable, "-c", code, store, CORI[3]], text=True) == "0\n"


@needs_runtime
def test_the_cosine_is_weighed_in(door, enrolled, tmp_path):
    with edgesv.Verifier(enrolled) as plain:
        cosines = [
            (door.verify("cori", audio).score - 0.5 * plain.verify("cori", audio).score + 2) / 5
            for audio in (CORI[3], STRANGER[3])
        ]
    assert 1 > cosines[0] > 0.8 > cosines[1] > -1
    assert (door.identify(JOHN[3]).name, door.identify(STRANGER[3]).name) == ("john", None)
    samples = read(CORI[3])
    attempt = door.begin_verify("cori", RATE)
    for start in range(0, len(samples), 999):
        attempt.feed(np.c_[0 * samples, 1000 * samples][start : start + 999])
    assert attempt.finish().score == pytest.approx(door.verify("cori", CORI[3]).score, abs=0.05)


@needs_runtime
def test_identify_finds_whom_only_the_speaker_model_knows(door, monkeypatch):
    monkeypatch.setattr("edgesv.scoring.fused.FusedScorer.candidates", lambda *_: [])
    assert door.identify(JOHN[3]).name == "john"


@needs_runtime
def test_the_network_is_read_once_and_only_to_hear(door, monkeypatch):
    reads, real = [], Store.read
    monkeypatch.setattr(
        Store, "read", lambda store, owner, kind: reads.append(kind) or real(store, owner, kind)
    )
    door.remove("john")
    assert "onnx" not in reads
    assert all(door.verify("cori", CORI[3]) for _ in range(3))
    assert reads.count("onnx") == 1


@needs_runtime
def test_learning_and_removal_reach_the_speaker_model_s_record(door, tmp_path):
    def record():
        with edgesv.verifier.handle_of(door).transaction() as roster:
            return roster.store.read("john", "outside")

    before = record()
    for _ in range(5):
        learn(door, "john", JOHN[3])
    assert np.frombuffer(record(), "f4")[[0, 81]].tolist() == [3, 3]
    door.unlearn("john")
    assert record() == before
    door.remove("john")
    assert before[4:100] not in (tmp_path / "door.db").read_bytes()


@needs_runtime
def test_backups_and_whole_exports_carry_the_network_and_one_person_s_does_not(door, tmp_path):
    score = door.verify("cori", CORI[3]).score
    door.backup(tmp_path / "backup")
    door.export(tmp_path / "all")
    door.export(tmp_path / "one", ["cori"])
    assert (tmp_path / "one").stat().st_size < BALLAST < (tmp_path / "all").stat().st_size
    outside._loaded.clear()
    with edgesv.Verifier(tmp_path / "other.db") as other:
        with pytest.raises(edgesv.ExportError, match="lacks its speaker network"):
            other.import_people(tmp_path / "one")
        other.import_people(tmp_path / "all")
        other.remove("cori")
        other.import_people(tmp_path / "one")
        assert other.verify("cori", CORI[3]).score == score
    with edgesv.Verifier(tmp_path / "third.db", model=blended(tmp_path)) as third:
        third.import_people(tmp_path / "one")
        assert third.verify("cori", CORI[3])
    with edgesv.Verifier(tmp_path / "backup") as copy:
        assert copy.verify("cori", CORI[3]).score == score


@needs_runtime
@pytest.mark.parametrize("names", [None, ["cori"]])
def test_the_c_library_refuses_its_exports(door, tmp_path, names):
    door.export(tmp_path / "export", names)
    file, memory, size = (
        Container.load(tmp_path / "export", EXPORT),
        Memory(1 << 20),
        (tmp_path / "export").stat().st_size,
    )
    verifier = ffi.new("esv_verifier **")
    assert (
        lib.esv_verifier_open(verifier, file.pointer, size, memory.pointer, memory.size)
        == lib.ESV_UNSUPPORTED
    )
    assert not verifier[0]


def test_without_onnxruntime_the_error_says_what_to_install(store, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    outside._loaded.clear()
    with edgesv.Verifier(store, model=blended(store.parent)) as door:
        door.init()
        with pytest.raises(edgesv.ModelError, match=r"extra `onnx`, on Python 3\.13 or 3\.14"):
            door.identify(CORI[3])


def test_a_broken_onnxruntime_is_not_called_missing(tmp_path, monkeypatch):
    (tmp_path / "onnxruntime.py").write_text("raise ImportError('libgomp.so.1: no such file')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "onnxruntime", raising=False)
    with pytest.raises(edgesv.ModelError, match="does not load: libgomp"):
        SpeakerModel(b"")


@needs_runtime
def test_onnxruntime_is_loaded_with_its_telemetry_off():
    code = """if 1:
        import os, sys
        def look(event, args):
            if event == "import" and args[0] == "onnxruntime": print(os.environ.get("ORT_DISABLE_TELEMETRY"), flush=True); os._exit(0)
        sys.addaudithook(look)
        from edgesv.audio.onnx import runtime
        runtime()"""  # noqa: E501
    environment = {key: value for key, value in os.environ.items() if not key.startswith("ORT_")}
    assert subprocess.check_output([sys.executable, "-c", code], env=environment, text=True) == "1\n"


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    """The three voices, each at ten pitches."""
    folder = tmp_path_factory.mktemp("corpus")
    for voice, paths in enumerate([CORI, JOHN, STRANGER]):
        samples = np.concatenate([*map(read, paths + paths[:2])])
        for step in range(10):
            (speaker := folder / f"{voice}{step}").mkdir()
            soundfile.write(
                speaker / "a.wav", soxr.resample(samples, RATE, RATE * (0.87 + 0.035 * step)), RATE
            )
    return folder


def fuse(cli, corpus, folder, network):
    (folder / "m.onnx").write_bytes(network)
    return cli(
        "train", corpus, "--recipe", "fusion", "--speaker-model", folder / "m.onnx", "--out", folder / "m.esv"
    )


@needs_runtime
def test_fusion_fits_a_model_that_keeps_strangers_out(cli, corpus, tmp_path, store):
    status, summary = fuse(cli, corpus, tmp_path, tiny())
    assert (status, summary["speakers"], list(summary["gains"])) == (0, 30, ["free"])
    with edgesv.Verifier(store, model=tmp_path / "m.esv") as door:
        door.enroll("john", JOHN[:3])
        assert [door.verify("john", one[3]).accepted for one in (JOHN, CORI, STRANGER)] == [
            True,
            False,
            False,
        ]


@needs_runtime
def test_fusion_refuses_too_few_speakers(cli, corpus, tmp_path):
    shutil.copytree(corpus / "00", tmp_path / "few/00")
    status, message = fuse(cli, tmp_path / "few", tmp_path, tiny())
    assert status == 2
    assert "too few speakers" in message


@needs_runtime
def test_fusion_refuses_a_network_that_tells_no_voices_apart(cli, corpus, tmp_path):
    status, message = fuse(cli, corpus, tmp_path, tiny(matrix=np.ones((80, 8))))
    assert status == 2
    assert "tells no voices apart" in message
    assert not (tmp_path / "m.esv").exists()


def test_a_network_that_is_not_the_fitted_one_is_refused():
    other = outside.Outside(outside.digest(b"fitted"), np.zeros(80, "f4"), {}, lambda: b"another")
    with pytest.raises(edgesv.ModelError, match="not the one that it was fitted to"):
        other.onnx()
