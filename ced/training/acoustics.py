"""What happens to speech on its way to a recording."""

import numpy as np
import soxr

from ced.audio.units import SAMPLE_RATE, Samples

_DECAY_SECONDS = (0.2, 0.7)  # by 60 dB, as in offices and meeting rooms
_DIRECT_DB = (0.0, 12.0)  # over the echo: from across a table to near the microphone


def in_room(samples: Samples, random: np.random.Generator) -> Samples:
    """The echo is decaying noise, and the level stays about the same."""
    length = int(random.uniform(*_DECAY_SECONDS) * SAMPLE_RATE)
    response = random.standard_normal(length) * np.geomspace(1, 1e-3, length)
    response[0] = np.linalg.norm(response) * 10 ** (random.uniform(*_DIRECT_DB) / 20)
    size = 1 << (len(samples) + length).bit_length()
    spectrum = np.fft.rfft(samples, size) * np.fft.rfft(response / np.linalg.norm(response), size)
    return np.fft.irfft(spectrum)[: len(samples)].astype(np.float32)


def with_noise(samples: Samples, noise: Samples, below_db: float) -> Samples:
    noise = np.resize(noise, len(samples))
    return samples + samples.std() / (noise.std() + 1e-6) * 10 ** (-below_db / 20) * noise


def over_telephone(samples: Samples) -> Samples:
    return soxr.resample(soxr.resample(samples, SAMPLE_RATE, 8000), 8000, SAMPLE_RATE)
