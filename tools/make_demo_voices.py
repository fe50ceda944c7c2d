"""Synthesises the demo's recordings with Piper. Its voices are random, so every run gives new takes.

pip install piper-tts huggingface_hub soundfile soxr
python tools/make_demo_voices.py
"""

from pathlib import Path

import numpy as np
import soundfile
import soxr
from huggingface_hub import hf_hub_download
from piper import PiperVoice, SynthesisConfig

PHRASE = "My voice opens the yellow garden door."
VOICES = {
    "john": "en/en_US/john/medium/en_US-john-medium",
    "ljspeech": "en/en_US/ljspeech/medium/en_US-ljspeech-medium",
    "cori": "en/en_GB/cori/high/en_GB-cori-high",
}
PACES = (1.0, 0.92, 1.08, 1.03)
RATE = 16000
OUT = Path(__file__).parents[1] / "edgesv" / "data" / "demo"


def main():
    for name, stem in VOICES.items():
        files = [hf_hub_download("rhasspy/piper-voices", stem + suffix) for suffix in (".onnx", ".onnx.json")]
        voice = PiperVoice.load(*files)
        folder = OUT / f"synthetic-{name}"
        folder.mkdir(parents=True, exist_ok=True)
        for take, pace in enumerate(PACES, 1):
            chunks = voice.synthesize(PHRASE, SynthesisConfig(length_scale=pace, volume=0.5))
            samples = np.concatenate([chunk.audio_float_array for chunk in chunks])
            samples = np.pad(soxr.resample(samples, voice.config.sample_rate, RATE), RATE // 5)
            with soundfile.SoundFile(folder / f"take{take}.flac", "w", RATE, 1) as file:
                file.comment = f"Synthetic speech: Piper, {Path(stem).name}"
                file.write(samples)


if __name__ == "__main__":
    main()
