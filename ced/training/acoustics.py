"""Audio augmentation: speed, microphones, rooms, noise, noise gates and the telephone band."""

import numpy as np
import soxr

from ced.audio.units import FRAME_SAMPLES, SAMPLE_RATE, Samples

_DECAY_SECONDS = (0.2, 0.7)  # RT60, as in offices and meeting rooms
_DIRECT_DB = (0.0, 12.0)  # direct-to-reverberant ratio: from across a table to near the microphone
_RESPONSE_HERTZ = (0, 200, 500, 1000, 2000, 4000, 8000)
_RESPONSE_SPREAD_DB = 5
_RESPONSE_TAPS = 64
_GATE_HOLD_FRAMES = 6


def at_speed(samples: Samples, speed: float) -> Samples:
    """Changes the speed by resampling. Pitch and formants move too, so it sounds like another speaker."""
    if speed == 1:
        return samples
    return soxr.resample(samples, round(SAMPLE_RATE * speed, -2), SAMPLE_RATE, "MQ")


def frame_levels(samples: Samples) -> Samples:
    """The root mean square of each whole frame."""
    frames = samples[: len(samples) // FRAME_SAMPLES * FRAME_SAMPLES].reshape(-1, FRAME_SAMPLES)
    return np.sqrt(np.square(frames).mean(1))


def through_microphone(samples: Samples, random: np.random.Generator) -> Samples:
    """Filters the audio with a random, smooth frequency response."""
    gains_db = random.normal(0, _RESPONSE_SPREAD_DB, len(_RESPONSE_HERTZ))
    hertz = np.fft.rfftfreq(_RESPONSE_TAPS, 1 / SAMPLE_RATE)
    taps = np.fft.fftshift(np.fft.irfft(10 ** (np.interp(hertz, _RESPONSE_HERTZ, gains_db) / 20)))
    return np.convolve(samples, taps.astype(np.float32), "same")


def through_gate(samples: Samples, below_db: float) -> Samples:
    """A call's noise gate: digital silence wherever the level stays `below_db` under the loudest frame."""
    levels = frame_levels(samples)
    is_loud = levels >= levels.max() * 10 ** (-below_db / 20)
    is_open = np.convolve(is_loud, np.ones(_GATE_HOLD_FRAMES))[: len(levels)] > 0
    centres = (np.arange(len(levels)) + 0.5) * FRAME_SAMPLES
    return samples * np.interp(np.arange(len(samples)), centres, is_open).astype(np.float32)


def in_room(samples: Samples, random: np.random.Generator) -> Samples:
    """Reverberation, with decaying noise as the impulse response. The level stays about the same."""
    length = int(random.uniform(*_DECAY_SECONDS) * SAMPLE_RATE)
    response = random.standard_normal(length) * np.geomspace(1, 1e-3, length)
    response[0] = np.linalg.norm(response) * 10 ** (random.uniform(*_DIRECT_DB) / 20)
    size = 1 << (len(samples) + length).bit_length()
    spectrum = np.fft.rfft(samples, size) * np.fft.rfft(response / np.linalg.norm(response), size)
    return np.fft.irfft(spectrum)[: len(samples)].astype(np.float32)


def with_noise(samples: Samples, noise: Samples, below_db: float) -> Samples:
    """Adds the noise, looped if it is short, at a signal-to-noise ratio of `below_db`."""
    noise = np.resize(noise, len(samples))
    return samples + samples.std() / (noise.std() + 1e-6) * 10 ** (-below_db / 20) * noise


def over_telephone(samples: Samples) -> Samples:
    return soxr.resample(soxr.resample(samples, SAMPLE_RATE, 8000), 8000, SAMPLE_RATE)
