"""Synthesises the demo's recordings with Piper. Its voices are random, so every run gives new takes.

pip install piper-tts huggingface_hub soundfile soxr
python tools/make_demo_voices.py demo digits
"""

import os
import sys
from pathlib import Path

import numpy as np
import soundfile
import soxr
from huggingface_hub import hf_hub_download

from edgesv.people.prompts import ENROLLMENT_PROMPTS

PHRASE = "My voice opens the yellow garden door."
VOICES = {
    "john": "en/en_US/john/medium/en_US-john-medium",
    "ljspeech": "en/en_US/ljspeech/medium/en_US-ljspeech-medium",
    "cori": "en/en_GB/cori/high/en_GB-cori-high",
}
PACES = (1.0, 0.92, 1.08, 1.03)
ANSWERS = {"cori": ("38617", "52084", "90471"), "ljspeech": ("38617",)}
RATE = 16000
OUT = Path(__file__).parents[1] / "edgesv" / "data"


def load_voice(name):
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    from piper_tts import PiperVoice

    files = [hf_hub_download("rhasspy/piper-voices", VOICES[name] + end) for end in (".onnx", ".onnx.json")]
    return PiperVoice.load(*files)


def say(voice, text, pace=1.0):
    from piper_tts import SynthesisConfig

    chunks = voice.synthesize(text, SynthesisConfig(length_scale=pace, volume=0.5))
    samples = np.concatenate([chunk.audio_float_array for chunk in chunks])
    return np.pad(soxr.resample(samples, voice.config.sample_rate, RATE), RATE // 5)


def save(path, name, samples):
    path.parent.mkdir(parents=True, exist_ok=True)
    kind = {"format": "OGG", "subtype": "OPUS"} if path.suffix == ".opus" else {}
    with soundfile.SoundFile(path, "w", RATE, 1, **kind) as file:
        file.comment = f"Synthetic speech: Piper, {Path(VOICES[name]).name}"
        file.write(samples)


def main():
    for name in VOICES:
        voice, speaker = load_voice(name), f"synthetic-{name}"
        for take, pace in enumerate(PACES * ("demo" in sys.argv), 1):
            save(OUT / f"demo/{speaker}/take{take}.flac", name, say(voice, PHRASE, pace))
        parts = {"enroll": ENROLLMENT_PROMPTS * (name == "cori"), "test": ANSWERS.get(name, ())}
        for part, prompts in parts.items() if "digits" in sys.argv else ():
            for prompt in prompts:  # in one breath
                save(OUT / f"digits/{part}/{speaker}/{prompt}.opus", name, say(voice, " ".join(prompt) + "."))


if __name__ == "__main__":
    main()
