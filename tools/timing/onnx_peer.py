"""Any ONNX speaker model that maps 80 Kaldi filter-bank energies to an embedding, such as CAM++."""

import kaldi_native_fbank
import numpy as np

from edgesv.audio.onnx import runtime


class OnnxPeer:
    def __init__(self, path):
        onnxruntime = runtime()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        self._session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])

    @staticmethod
    def features(samples, rate):
        options = kaldi_native_fbank.FbankOptions()
        options.mel_opts.num_bins, options.frame_opts.dither, options.frame_opts.samp_freq = 80, 0, rate
        bank = kaldi_native_fbank.OnlineFbank(options)
        bank.accept_waveform(rate, samples.tolist())
        frames = np.array([bank.get_frame(index) for index in range(bank.num_frames_ready)], np.float32)
        return frames - frames.mean(0)

    def embed(self, features):
        embedding = self._session.run(None, {self._session.get_inputs()[0].name: features[None]})[0][0]
        return embedding / np.linalg.norm(embedding)
