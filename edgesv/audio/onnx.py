"""A user's speaker model, run by onnxruntime on filter banks from the core."""

import ctypes
import os
import re
import sys
from collections.abc import Sequence
from typing import Any
from weakref import WeakSet

import numpy as np

from ..errors import Error, ModelError
from ..native.binding import Floats, lib
from ..native.frontend import Frontend, Segment
from ..native.settings import FrontendSettings

RATE, _SHIFT = 16000, 160
_MOST_THREADS = 4
_SIZES = range(2, 4097)
_KALDI_FLOOR = np.finfo(np.float32).eps
_NEMO_MULTIPLE = 16
_REAL = re.compile(r"tensor\((float|double)")
_NORMALISATIONS = "", "global-mean", "per_feature"
# What onnxruntime puts before a cause: its status, and a place in its source with that function's signature.
_PREAMBLE = re.compile(r"\[ONNXRuntimeError\] : \d+ : \w+ : |\S+\.(?:cc|h):\d+ [^(]*\([^()]*\)")

_sessions: WeakSet[Any] = WeakSet()


def _never_free_sessions() -> None:
    """Freeing one waits for its threads, which a forked child does not have: it could never exit."""
    for session in _sessions:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(session))


os.register_at_fork(after_in_child=_never_free_sessions)


def runtime() -> Any:
    # Its official builds report to their maker, unless this is set before they load.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    try:
        import onnxruntime
    except ImportError as error:
        if error.name != "onnxruntime":
            raise _refusal(f"onnxruntime is installed, but does not load: {error}") from None
        python = "{}.{}".format(*sys.version_info)
        raise ModelError(
            "this model needs onnxruntime: install edgesv with the extra `onnx`, on Python 3.13 or 3.14 "
            f"(this is {python}, and onnxruntime has no build for 3.15 yet)"
        ) from None
    onnxruntime.disable_telemetry_events()
    return onnxruntime


def _refusal(cause: object) -> ModelError:
    words = _PREAMBLE.sub("", str(cause)).split()
    return ModelError(f"the speaker model cannot be used: {' '.join(words)[:300]}")


def _open_session(onnx: bytes, threads: int) -> Any:
    onnxruntime = runtime()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4  # the errors are raised as well
    options.add_session_config_entry("session.force_spinning_stop", "1")
    # Or weights in a second file would come from the working folder, past the digest and the store's copy.
    options.add_session_config_entry("session.model_external_initializers_file_folder_path", os.devnull)
    try:
        # Its fallback only prints on standard output, and fails again.
        return onnxruntime.InferenceSession(onnx, options, ["CPUExecutionProvider"], enable_fallback=False)
    except Exception as error:  # its errors share no other base
        if os.devnull in str(error):
            raise _refusal(
                "its weights are in another file; make it one with onnx.load and onnx.save"
            ) from None
        raise _refusal(f"onnxruntime {onnxruntime.__version__} cannot load it: {error}") from None


class SpeakerModel:
    """Threads may share it. What it expects comes from sherpa-onnx's metadata, or else from the name that
    its maker gives the input: WeSpeaker's is "feats"."""

    def __init__(self, onnx: bytes, threads: int | None = None) -> None:
        self._session = _open_session(onnx, threads or min(_MOST_THREADS, os.process_cpu_count() or 1))
        _sessions.add(self._session)
        self._size = 0  # of its first embedding
        try:
            self._read_description()
        except (Error, ValueError, OverflowError) as error:
            raise _refusal(error) from None

    def _read_description(self) -> None:
        told, inputs = self._session.get_modelmeta().custom_metadata_map, self._session.get_inputs()
        self._inputs = [one.name for one in inputs]
        maker = told.get("framework", "wespeaker" if self._inputs == ["feats"] else "3d-speaker")
        self._is_nemo = maker == "nemo"
        if len(inputs) != 1 + self._is_nemo or len(shape := inputs[0].shape) != 3:
            found = ", ".join(f"{one.name} {one.shape}" for one in inputs)
            raise Error(f"it must take filter banks as (batch, frames, bands), and it takes {found}")
        self._bands_first = self._is_nemo or (isinstance(shape[1], int) and not isinstance(shape[2], int))
        bands, frames = shape[1:] if self._bands_first else shape[:0:-1]
        if isinstance(frames, int):
            raise Error(f"it takes exactly {frames} frames, and speech comes in any length")
        bands = bands if isinstance(bands, int) else int(told.get("feat_dim", 80))
        if (rate := int(told.get("sample_rate", RATE))) != RATE:
            raise Error(f"it is made for {rate} Hz, and not {RATE}")
        if (stride := int(told.get("window_stride_ms", 10))) != 10 or not 8 <= bands <= 80:
            raise Error(f"it must take 8 to 80 bands every 10 ms, and it takes {bands} every {stride} ms")
        # WeSpeaker's own code takes out the mean, though sherpa-onnx's copies do not say so.
        self._normalisation = told.get("feature_normalize_type", "global-mean")
        if self._normalisation not in _NORMALISATIONS:
            raise Error(f"its normalisation {self._normalisation!r} is unknown")
        whole_numbers = told.get("normalize_samples", str(int(maker != "wespeaker"))) == "0"
        self._range = 32768 if whole_numbers else 1  # half of the full scale, from trough to peak
        length = int(told.get("window_size_ms", 25)) * RATE // 1000
        low_hz = 0 if self._is_nemo else 20
        self._banks = Frontend(FrontendSettings(RATE, length, _SHIFT, bands, low_hz, RATE / 2, cepstra=1))
        style = {"nemo": lib.ESV_BANKS_NEMO, "wespeaker": lib.ESV_BANKS_HAMMING}
        lib.esv_frontend_restyle(self._banks.memory.pointer, style.get(maker, lib.ESV_BANKS_POVEY))
        if not (outputs := [one.name for one in self._session.get_outputs() if _REAL.match(one.type)]):
            raise Error("it gives no tensor of real numbers")
        self._output = next((name for name in outputs if name in ("embs", "embedding")), outputs[-1])

    def features(self, samples: Floats, frames: np.ndarray) -> Floats:
        """Of those frames. They are brought to one level, since ours may come at any scale."""
        spans = np.lib.stride_tricks.sliding_window_view(samples, _SHIFT)[_SHIFT * frames]
        gain = self._range / max(float(np.ptp(spans, axis=1).max()), 1e-9)
        energies = self._banks.band_energies(samples * np.float32(gain))[frames]
        features: Floats = np.log(np.maximum(energies, _KALDI_FLOOR))
        if self._normalisation:
            features -= features.mean(0)
        if self._normalisation == "per_feature":
            features /= features.std(0) + 1e-5
        return features

    def embedding(self, features: Floats) -> Floats:
        """Of length 1."""
        padded = (
            np.pad(features, ((0, -len(features) % _NEMO_MULTIPLE), (0, 0))) if self._is_nemo else features
        )
        values = np.ascontiguousarray(padded.T if self._bands_first else padded)[None], [len(features)]
        try:
            (output,) = self._session.run([self._output], dict(zip(self._inputs, values, strict=False)))
            vector = np.asarray(output, np.float64).squeeze()
        except Exception as error:
            raise _refusal(f"it fails on {len(features)} frames: {error}") from None
        if vector.ndim != 1 or len(vector) not in _SIZES:
            raise _refusal(f"it must give one vector of up to {_SIZES[-1]} values, not {vector.shape}")
        self._size = self._size or len(vector)
        if len(vector) != self._size:
            raise _refusal(f"it gives {self._size} values for one recording and {len(vector)} for another")
        if not 0 < (length := np.linalg.norm(vector)) < np.inf:
            raise _refusal("it gives NaN, an infinity or nothing but zeros")
        return np.asarray(vector / length, np.float32)

    def embedded(self, samples: Floats, segments: Sequence[Segment]) -> list[Segment]:
        """It hears only the frames of the nearest talker, so a beep or a prompt is no evidence."""
        found = []
        for segment in segments:
            times = np.frombuffer(segment.times, np.int32)
            own = samples[_SHIFT * times[0] : _SHIFT * times[-1] + self._banks.settings.frame_length]
            own = np.pad(own, (0, _SHIFT), "edge")  # its window may be longer than ours
            found.append(segment._replace(outside=self.embedding(self.features(own, times - times[0]))))
        return found
