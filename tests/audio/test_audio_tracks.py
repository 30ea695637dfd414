"""Files with several audio tracks."""

import io

import numpy as np
import pytest
from media import Pipe, chords, encode_tracks, seconds_until
from spoken import silence, word_errors

from ced import AudioError, SettingsError
from ced.audio.files import AudioReader


@pytest.fixture(scope="module")
def speech(clips):
    return clips["weather"].samples


def read_track(source, **keywords):
    with AudioReader(source, **keywords) as reader:
        return reader.audio_track, np.concatenate(list(reader))


@pytest.mark.parametrize(("name", "codec"), [("a.mka", "flac"), ("a.ts", "mp2"), ("a.ogg", "flac")])
@pytest.mark.parametrize("level", [0, 0.1])
def test_speech_behind_silence_or_music_is_found_and_keeps_its_time(tmp_path, speech, name, codec, level):
    late = np.concatenate([silence(2), speech])
    data = encode_tracks(tmp_path / name, [chords(len(late), level), late], codec).read_bytes()
    for source in (io.BytesIO(data), Pipe(data)):
        track, samples = read_track(source)
        assert track == 2
        assert seconds_until(speech, samples) == pytest.approx(2, abs=0.05)


def test_a_commentary_that_starts_sooner_does_not_displace_the_first_track(tmp_path, speech):
    film, commentary = np.concatenate([0 * speech, 0 * speech, speech]), np.tile(speech, 3)
    assert read_track(encode_tracks(tmp_path / "a.mka", [film, commentary]))[0] == 1


def test_a_live_pipe_whose_first_track_speaks_is_not_held_up(tmp_path, sample):
    data = encode_tracks(tmp_path / "a.mka", [np.tile(sample.samples, 2)] * 2).read_bytes()
    with AudioReader(pipe := Pipe(data)) as reader:
        assert reader.audio_track == 1
        assert pipe.bytes_taken < len(data) / 2


@pytest.mark.parametrize(
    ("name", "limit"), [("demuxing.MAX_REREAD_BYTES", 50_000), ("track.MAX_SOUND_SECONDS", 4)]
)
def test_the_search_has_limits_and_costs_no_sound(tmp_path, speech, monkeypatch, name, limit):
    monkeypatch.setattr(f"ced.audio.media.{name}", limit)
    late = np.concatenate([silence(8), speech])
    music = chords(len(late), 0.1)
    track, samples = read_track(Pipe(encode_tracks(tmp_path / "a.mka", [music, late]).read_bytes()))
    assert track == 1 and np.allclose(samples, music, atol=1e-3)


def test_the_library_finds_the_speech_or_takes_the_given_track(tmp_path, tiny, clips, speech):
    path = encode_tracks(tmp_path / "a.mka", [0 * speech, speech, clips["kitchen"].samples])
    assert word_errors(clips["weather"].text, tiny.transcribe(path, language="en").text) <= 2
    assert word_errors(clips["kitchen"].text, tiny.transcribe(path, language="en", audio_track=3).text) <= 2
    with pytest.raises(AudioError, match="no audio track 4: it has 3"):
        tiny.transcribe(path, audio_track=4)
    for source, number in [(path, 0), (path, "2"), (speech, 1)]:
        with pytest.raises(SettingsError, match="audio_track"):
            tiny.transcribe(source, audio_track=number)
