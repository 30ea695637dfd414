"""Several channels, and floats of other scales, in files, arrays, sockets and the client."""

import asyncio
import subprocess
import sys

import numpy as np
import pytest
import soxr
from live_server import pcm, pieces, running_server
from media import chords, encode, film_sound
from spoken import noise, silence, trimmed, word_errors

from ced import AudioError
from ced.audio.downmix import Downmix
from ced.audio.files import read_audio
from ced.audio.wire import open_decoder
from ced.serving.client import stream_events


def inverted(speech):
    return np.stack([speech, -speech], axis=1)


def mixed(frames, size=None, rate=16_000):
    downmix, size = Downmix(rate), size or len(frames)
    return np.concatenate(
        [downmix.mix(frames[start : start + size]) for start in range(0, len(frames), size)]
    )


def correlation(samples, speech):
    return abs(np.corrcoef(samples[: len(speech)], speech[: len(samples)])[0, 1])


@pytest.fixture(scope="module")
def speech(clips):
    return clips["weather"].samples


@pytest.mark.parametrize(("spread", "layout"), [(inverted, "stereo"), (film_sound, "5.1")])
def test_the_words_are_heard_in_files_and_arrays(tmp_path, tiny, clips, speech, spread, layout):
    path = encode(tmp_path / "a.flac", spread(speech), "flac", layout=layout)
    for source, offline in ((path, False), (spread(speech), False), (spread(speech), True)):
        text = tiny.transcribe(source, language="en", offline=offline).text
        assert word_errors(clips["weather"].text, text) <= 2


@pytest.mark.parametrize(("spread", "layout"), [(inverted, "stereo"), (film_sound, "5.1")])
def test_the_speech_is_kept_on_the_wire(tmp_path, speech, spread, layout):
    frames = spread(speech)
    recording = encode(tmp_path / "a.oga", frames, "flac", layout=layout).read_bytes()
    for encoding, data in (("s16le", pcm(frames)), ("ogg", recording)):
        decoder, blocks = open_decoder(encoding, frames.shape[1], 16_000), []
        for piece in [*pieces(data, 4097), None]:
            decoder.push(piece) if piece else decoder.end()
            while (block := decoder.pull()) is not None:
                blocks.append(block)
        assert correlation(np.concatenate(blocks)[8000:], speech[8000:]) > 0.95  # once the speech has begun


def test_the_client_mixes_and_checks_as_the_library_does(tiny, speech):
    frames = np.round(inverted(speech) * 32767).astype(np.int16)

    async def hear(url, blocks):
        return [event async for event in stream_events(url, blocks, language="en")]

    with running_server(tiny) as server:
        events = asyncio.run(hear(server.http_url, np.array_split(frames, 7)))
        with pytest.raises(AudioError, match="32768 for int16"):
            asyncio.run(hear(server.http_url, [speech * 32768]))
    assert events[-1].text
    assert events == list(tiny.events(frames, language="en"))


@pytest.mark.parametrize("scale", [2**15, 2**31])
@pytest.mark.parametrize("offline", [False, True])
def test_arrays_of_floats_scaled_like_integers_are_named(tiny, speech, scale, offline):
    with pytest.raises(AudioError, match="scaled like integers"):
        tiny.transcribe(speech * scale, language="en", offline=offline)


def test_the_mix_does_not_depend_on_the_pieces(speech):
    changing = np.concatenate([inverted(speech), np.stack([speech, speech], axis=1), inverted(speech)])
    for frames in (changing, film_sound(speech)):
        whole = mixed(frames)
        assert not np.array_equal(whole, frames.mean(axis=1))
        for size in (7, 320, 4097):
            assert np.array_equal(mixed(frames, size), whole)
        assert np.array_equal(mixed(np.asfortranarray(frames)), whole)


def test_ordinary_stereo_is_the_mean_of_its_channels(clips, speech):
    other = np.resize(clips["digits"].samples, len(speech))
    hiss = noise(len(speech) / 16_000, 1e-3)
    pairs = {
        "the same": (speech, speech),
        "one side": (0 * speech, speech),
        "two talkers": (speech, other),
        "spaced microphones": (speech + hiss, 0.7 * np.roll(speech, 12)),
        "music": (speech + chords(len(speech), 0.1), speech),
        "opposed offsets": (speech + 0.2, speech - 0.2),
    }
    for name, pair in pairs.items():
        frames = np.stack(pair, axis=1)
        assert np.array_equal(mixed(frames), frames.mean(axis=1)), name


def test_a_talker_on_the_other_channel_is_heard_after_channels_cancelled(speech):
    frames = np.concatenate([inverted(speech), np.stack([0 * speech, speech], axis=1)])
    assert correlation(mixed(frames)[len(speech) :], speech) > 0.95


@pytest.mark.parametrize("hiss", [0, 2e-3])
def test_six_channels_lose_no_talker_outside_the_centre(clips, speech, hiss):
    first = clips["kitchen"].samples
    frames = noise(6 * (len(first) + len(speech)) / 16_000, hiss).reshape(-1, 6)
    frames[len(first) :, 0] += speech
    assert correlation(mixed(frames)[len(first) :], speech) > 0.95
    frames[: len(first), 2] += first
    assert correlation(mixed(frames)[: len(first)], first) > 0.95
    assert correlation(mixed(frames)[len(first) :], speech) > 0.95


def surround(channels):
    """Makes 5.1 from a mapping of channel numbers to sounds, over a faint hiss."""
    length = max(map(len, channels.values()))
    frames = noise(6 * length / 16_000, 1e-3).reshape(-1, 6)
    for place, sound in channels.items():
        frames[:, place] += sound
    return frames / np.abs(frames).max()


@pytest.fixture(scope="module")
def layouts(clips):
    """Two sentences in a row, spread over the channels of 5.1 in several ways."""
    one, two = clips["kitchen"].samples, clips["weather"].samples
    first, second = np.concatenate([one, 0 * two]), np.concatenate([0 * one, two])
    both = first + second
    music = chords(len(both), both.std())
    late = music * (np.arange(len(both)) > 24_000)
    under = music / 5
    return {
        "louder music around the centre": film_sound(both),
        "louder music that starts late": surround({2: both} | dict.fromkeys((0, 1, 3, 4, 5), 4 * late)),
        "music that cancels around the centre": surround({0: 4 * music, 1: -4 * music, 2: both}),
        "left and right over music": surround({0: both + under, 1: both + under, 2: under}),
        "left and right, music in the centre": surround({0: both, 1: both, 2: 0.6 * music}),
        "left after the centre": surround({0: second / 2, 2: first}),
        "left after the centre, over music": surround({0: second + under, 1: under, 2: first}),
        "inverted sides after the centre": surround({0: second, 1: -second, 2: first}),
        "the centre after left": surround({0: first, 2: second}),
    }


def test_surround_sound_gives_its_words(tiny, clips, layouts):
    said = f"{clips['kitchen'].text} {clips['weather'].text}"
    heard = {name: tiny.transcribe(frames, language="en").text for name, frames in layouts.items()}
    assert not {name: text for name, text in heard.items() if word_errors(said, text) > 2}


@pytest.mark.parametrize("layout", ["left and right over music", "left and right, music in the centre"])
def test_music_in_the_centre_is_not_favoured(layouts, layout):
    assert np.array_equal(mixed(layouts[layout])[16_000:], layouts[layout].mean(axis=1)[16_000:])


def test_in_a_file_music_falls_before_the_first_word(tmp_path, speech):
    late = np.concatenate([silence(1), trimmed(speech)])
    samples = read_audio(encode(tmp_path / "a.flac", film_sound(late), "flac", layout="5.1"))
    assert len(samples) == len(late)
    assert correlation(samples[16_000:19_200], late[16_000:19_200]) > 0.95


def test_in_a_file_a_talker_at_the_side_keeps_the_last_word(tmp_path, clips, speech):
    first, second = trimmed(clips["kitchen"].samples), trimmed(speech)
    frames = surround({0: np.concatenate([first, 0 * second]), 2: np.concatenate([0 * first, second])})
    samples = read_audio(encode(tmp_path / "a.flac", frames, "flac", layout="5.1"))
    assert np.allclose(samples[: len(first)], frames.mean(axis=1)[: len(first)], atol=1e-3)


def test_two_talkers_at_once_are_both_kept(clips, speech):
    centre = clips["demo"].samples[:64_000]
    frames = surround({0: np.concatenate([silence(1), speech])[:64_000], 2: centre})
    assert correlation(mixed(frames)[48_000:], frames.mean(axis=1)[48_000:]) > 0.99


@pytest.mark.parametrize(("rate", "channels"), [(8000, 5), (11_025, 6), (44_100, 7), (96_000, 8)])
def test_the_centre_is_found_at_any_rate_and_in_any_pieces(speech, rate, channels):
    frames = soxr.resample(film_sound(speech), 16_000, rate)[:, [0, 1, 2, 3, 4, 5, 4, 5][:channels]]
    whole = mixed(frames, rate=rate)
    assert correlation(whole[rate // 2 :], frames[rate // 2 :, 2]) > 0.95
    assert np.array_equal(mixed(frames, 101, rate), whole)
    assert np.array_equal(mixed(frames[: rate + 1], rate=rate), whole[: rate + 1])


@pytest.mark.parametrize(("scale", "stray"), [(2**15, 0), (1, np.nan), (1, np.inf)])
def test_the_centre_is_found_in_stored_floats_of_any_kind(speech, scale, stray):
    frames = film_sound(speech) * scale
    frames[100] = stray
    with np.errstate(invalid="ignore"):
        assert correlation(mixed(frames)[8000:], speech[8000:]) > 0.95


def test_only_surround_sound_loads_the_detector():
    code = """
import sys, numpy
from ced.audio.downmix import Downmix
for channels in (1, 2, 4, 9, 6):
    Downmix(16000).mix(numpy.zeros((1000, channels), "f4"))
    assert ("onnxruntime" in sys.modules) == (channels == 6)
"""
    subprocess.run([sys.executable, "-c", code], check=True)
