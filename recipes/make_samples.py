"""Synthesises the bundled samples in ced/samples with Piper.

Run it in an environment of its own, since ced does not depend on Piper:

    python -m venv /tmp/piper && /tmp/piper/bin/pip install piper-tts soxr huggingface_hub
    /tmp/piper/bin/python recipes/make_samples.py
"""

import wave
from pathlib import Path

import numpy as np
import soxr
from huggingface_hub import hf_hub_download
from piper import PiperVoice, SynthesisConfig

VOICE_REPOSITORY = "rhasspy/piper-voices"
VOICE_FILE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
FOLDER = Path(__file__).resolve().parents[1] / "ced" / "samples"
SAMPLE_RATE = 16_000
MARGIN_SECONDS = 0.3
PAUSE_SECONDS = 1.0
PEAK = 0.7

SAMPLES = {
    "demo": [
        "The words appear on the screen while you are still speaking.",
        "Each small piece of sound is heard only once, and nothing is ever taken back.",
    ],
    "weather": ["The weather will be cold and windy tomorrow morning."],
    "kitchen": ["Please turn on the lights in the kitchen."],
    "train": ["My brother takes the early train to the city."],
    "digits": ["Four, seven, one, nine, three, five."],
    "word": ["Hello."],
}


def speak(voice: PiperVoice, sentence: str) -> np.ndarray:
    # Without noise the voice gives the same audio at every run.
    config = SynthesisConfig(noise_scale=0.0, noise_w_scale=0.0, length_scale=1.05)
    audio = np.concatenate([chunk.audio_float_array for chunk in voice.synthesize(sentence, config)])
    return soxr.resample(audio, voice.config.sample_rate, SAMPLE_RATE)


def silence(seconds: float) -> np.ndarray:
    return np.zeros(round(seconds * SAMPLE_RATE), np.float32)


def main() -> None:
    voice = PiperVoice.load(
        hf_hub_download(VOICE_REPOSITORY, VOICE_FILE), hf_hub_download(VOICE_REPOSITORY, f"{VOICE_FILE}.json")
    )
    FOLDER.mkdir(exist_ok=True)
    for name, sentences in SAMPLES.items():
        parts = [part for sentence in sentences for part in (speak(voice, sentence), silence(PAUSE_SECONDS))]
        audio = np.concatenate([silence(MARGIN_SECONDS), *parts[:-1], silence(MARGIN_SECONDS)])
        with wave.open(str(FOLDER / f"{name}.wav"), "wb") as file:
            file.setparams((1, 2, SAMPLE_RATE, 0, "NONE", ""))
            file.writeframes((audio * (PEAK * 32767 / np.abs(audio).max())).round().astype("<i2").tobytes())
        (FOLDER / f"{name}.txt").write_text(" ".join(sentences) + "\n", encoding="utf-8")
        print(f"{name}: {len(audio) / SAMPLE_RATE:.1f} s")


if __name__ == "__main__":
    main()
