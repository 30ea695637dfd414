"""Audio that FFmpeg loses without an error must be reported, and healthy files must not be."""

import io
import struct

import av
import numpy as np
import pytest
from media import Pipe, Unseekable, encode, encode_tracks, overwritten, record

from ced.audio.files import AudioReader, read_audio
from ced.errors import AudioError

KINDS = [
    ("a.avi", "libmp3lame", {}),
    ("film.avi", "pcm_s16le", {"picture": True}),
    ("a.mp3", "libmp3lame", {}),
    ("a.caf", "pcm_s16be", {}),
    ("a.flv", "aac", {}),
    ("a.wma", "wmav2", {"bit_rate": 48_000}),
    ("a.w64", "pcm_s16le", {}),
    ("film.mkv", "flac", {"picture": True}),
]
NOISE = np.random.default_rng(0).bytes(300_000)


@pytest.fixture(scope="module")
def files(tmp_path_factory, sample):
    folder = tmp_path_factory.mktemp("kinds")
    return {
        name: encode(folder / name, sample.samples, codec, **shape).read_bytes()
        for name, codec, shape in KINDS
    }


@pytest.fixture(params=[io.BytesIO, Pipe])
def as_source(request):
    return request.param


def seconds_before_error(source, cause):
    blocks = []
    with AudioReader(source) as reader, pytest.raises(AudioError, match=cause):
        blocks.extend(reader)
    return sum(map(len, blocks)) / reader.sample_rate


@pytest.mark.parametrize("name", [name for name, _, _ in KINDS])
def test_a_healthy_file_raises_no_alarm(files, sample, as_source, name):
    assert len(read_audio(as_source(files[name]))) == pytest.approx(len(sample.samples), abs=4000)


@pytest.mark.parametrize("name", ["a.caf", "a.flv", "a.wma", "a.w64"])
def test_a_joined_file_that_is_left_unread_is_reported(files, sample, as_source, name):
    seconds = seconds_before_error(as_source(files[name] * 2), "joined|cannot be read past")
    assert seconds == pytest.approx(len(sample.samples) / 16_000, abs=0.3)


def test_even_a_short_joined_file_is_reported(tmp_path, files, sample, as_source):
    short = encode(tmp_path / "a.caf", sample.samples[:8000], "pcm_s16be").read_bytes()
    seconds_before_error(as_source(files["a.caf"] + short), "joined")


@pytest.mark.parametrize("name", ["a.avi", "film.avi"])
def test_a_damaged_avi_file_is_reported(files, as_source, name):
    assert seconds_before_error(as_source(overwritten(files[name])), "damaged: it holds") > 6


@pytest.mark.parametrize("name", ["a.avi", "a.mp3", "a.caf", "a.flv", "a.wma", "film.mkv"])
def test_a_truncated_file_is_reported(files, as_source, name):
    assert seconds_before_error(as_source(files[name][: len(files[name]) // 2]), "truncated") > 3


@pytest.mark.parametrize("name", ["a.ts", "a.mpg", "a.nut"])
def test_a_blank_stretch_among_several_tracks_is_reported(tmp_path, sample, name):
    data = encode_tracks(tmp_path / name, [sample.samples] * 2, "mp2").read_bytes()
    assert len(read_audio(io.BytesIO(data))) == pytest.approx(len(sample.samples), abs=4000)
    start, size = len(data) // 3 // 188 * 188, len(data) // 5 // 188 * 188
    seconds_before_error(io.BytesIO(data[:start] + bytes(size) + data[start + size :]), "damaged")


@pytest.mark.parametrize("container", ["flv", "avi"])
def test_damage_is_reported_where_no_length_is_declared(sample, container):
    data = record(sample.samples, container, "aac", 16_000)
    assert len(read_audio(Pipe(data))) >= len(sample.samples)
    for start in (0.2, 0.3, 0.4, 0.5):
        seconds_before_error(Pipe(overwritten(data, start, start + 0.1)), "damaged|cannot be read past")


def test_sound_past_the_length_in_a_header_is_reported(sample, as_source):
    data = bytearray(sample.path.read_bytes())
    struct.pack_into("<I", data, 40, 64_000)
    assert seconds_before_error(as_source(data), "what follows 2.0 s cannot be read") == 2


@pytest.mark.parametrize(
    "tag", [b"APIC\0image/jpeg\0" + NOISE, b"GEOB" + NOISE[:40_000], bytes(2**20)], ids=len
)
def test_pictures_tags_and_padding_after_the_sound_raise_no_alarm(sample, as_source, tag):
    data = sample.path.read_bytes() + b"junk" + struct.pack("<I", len(tag)) + tag
    assert np.array_equal(read_audio(as_source(data)), sample.samples)


@pytest.mark.parametrize(("container", "tracks"), [("matroska", 1), ("matroska", 2), ("flv", 1)])
def test_a_length_that_was_forecast_for_a_pipe_counts_only_if_a_packet_is_cut(
    sample, as_source, container, tracks
):
    """`ffmpeg -t 60` declares a minute before it knows how long its input is, and cannot go back."""
    sink = Unseekable()
    with av.open(sink, "w", format=container) as output:
        output.metadata["DURATION"] = "00:01:00"
        streams = [output.add_stream("pcm_s16le", rate=44_100, layout="mono") for _ in range(tracks)]
        for _ in range(50):
            for stream in streams:
                frame = av.AudioFrame.from_ndarray(np.array(sample.samples[None, :4410]), "flt", "mono")
                frame.sample_rate = 44_100
                output.mux(stream.encode(frame))
    minute = b"duration\0" + struct.pack(">d", 60)
    data = sink.data.replace(b"duration" + bytes(9), minute)
    assert len(read_audio(as_source(data))) == 5 * 16_000
    seconds_before_error(as_source(data[:-3000]), "truncated")


@pytest.mark.parametrize("codec", ["pcm_s16le", "pcm_mulaw", "libmp3lame"])
def test_a_healthy_avi_stream_raises_no_alarm(sample, as_source, codec):
    data = record(sample.samples, "avi", codec, 16_000)
    assert len(read_audio(as_source(data))) == pytest.approx(len(sample.samples), abs=4000)
