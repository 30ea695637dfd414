import io
import os
import re
import socket
import struct
import threading
import wave

import numpy as np
import pytest
import soxr
from media import Pipe, encode, overwritten, seconds_until

from ced.audio.files import AudioReader, read_audio
from ced.errors import AudioError


@pytest.fixture(scope="module")
def speech(clips):
    return clips["weather"].samples


def loudness_envelope(samples, blocks):
    return np.sqrt((samples[: blocks * 1600].reshape(blocks, 1600) ** 2).mean(axis=1))


def read_until_error(source):
    blocks = []
    with pytest.raises(AudioError) as raised, AudioReader(source) as reader:
        blocks.extend(reader)
    return sum(map(len, blocks)) / 16_000, str(raised.value)


@pytest.mark.parametrize(
    ("name", "codec", "shape"),
    [
        ("u8.wav", "pcm_u8", {"rate": 8000}),
        ("s24.wav", "pcm_s24le", {"rate": 96_000, "layout": "stereo"}),
        ("s32.wav", "pcm_s32le", {"rate": 24_000, "layout": "7.1"}),
        ("f64.wav", "pcm_f64le", {"rate": 44_100}),
        ("phone.wav", "pcm_mulaw", {"rate": 8000}),
        ("adpcm.wav", "adpcm_ima_wav", {}),
        ("a.aiff", "pcm_s16be", {}),
        ("a.flac", "flac", {"rate": 48_000, "layout": "5.1"}),
        ("a.mp3", "libmp3lame", {"rate": 44_100, "layout": "stereo"}),
        ("bare.mp3", "libmp3lame", {"options": {"write_xing": "0", "id3v2_version": "0"}}),
        ("a.opus", "libopus", {"rate": 48_000}),
        ("a.webm", "libopus", {"rate": 48_000}),
        ("a.m4a", "aac", {"rate": 44_100}),
        ("a.aac", "aac", {}),
        ("excerpt.mka", "flac", {"delay_seconds": 5}),
        ("film.mp4", "aac", {"rate": 48_000, "layout": "stereo", "picture": True}),
        ("film.mkv", "flac", {"picture": True}),
    ],
)
def test_every_kind_of_file_gives_the_same_sound(tmp_path, speech, name, codec, shape):
    path = encode(tmp_path / name, speech, codec, **shape)
    with AudioReader(path) as reader:
        assert reader.sample_rate == shape.get("rate", 16_000)
        assert reader.duration == pytest.approx(len(speech) / 16_000, abs=0.5)
    samples = read_audio(path)
    assert samples.dtype == np.float32
    assert len(samples) == pytest.approx(len(speech), abs=2400)
    assert samples.std() == pytest.approx(speech.std(), rel=0.15)
    if name not in ("bare.mp3", "a.aac"):  # these do not record their encoder's delay
        blocks = len(speech) // 1600 - 1
        assert np.corrcoef(loudness_envelope(samples, blocks), loudness_envelope(speech, blocks))[0, 1] > 0.95
    if not name.endswith(("m4a", "mp4")):
        assert len(read_audio(Pipe(path.read_bytes()))) == pytest.approx(len(samples), abs=1600)


def test_wav_samples_are_exact(sample):
    with wave.open(str(sample.path)) as file:
        expected = np.frombuffer(file.readframes(file.getnframes()), "<i2") / 32768
    assert np.array_equal(sample.samples, expected)


def test_names_do_not_matter(tmp_path, sample):
    path = tmp_path / "concat:é 100%d|b.mp3"
    path.write_bytes(sample.path.read_bytes())
    assert np.array_equal(read_audio(path), sample.samples)


@pytest.mark.parametrize("size", [0, 0x7FFF_F000, 0x8000_0000, 0xFFFF_FFFF])
def test_a_live_wav_pipe_gives_audio_as_it_comes_and_ends_cleanly(sample, size):
    data = bytearray(sample.path.read_bytes())
    struct.pack_into("<I", data, 40, size)
    pipe = Pipe(data)
    with AudioReader(pipe) as reader:
        assert reader.duration is None
        blocks = []
        for block in reader:
            blocks.append(block)
            # FFmpeg studies the first 64 KiB, and from there on holds back less than a quarter second.
            assert pipe.bytes_taken < max(70_000, 2 * sum(map(len, blocks)) + 8000)
    assert np.array_equal(np.concatenate(blocks), sample.samples)


def test_a_pipe_that_claims_to_be_seekable_is_read_as_a_pipe(sample):
    class AsOnWindows(io.FileIO):
        def seekable(self):
            return True

        def seek(self, offset, whence=0):
            return offset

        def tell(self):
            return 0

    def write():
        with os.fdopen(inlet, "wb") as file:
            file.write(sample.path.read_bytes())

    outlet, inlet = os.pipe()
    threading.Thread(target=write, daemon=True).start()
    with AsOnWindows(outlet) as pipe:
        assert np.array_equal(read_audio(pipe), sample.samples)


def test_an_error_stays_on_one_line_whatever_the_name(tmp_path):
    with pytest.raises(AudioError, match=r"a\\nb\\u2028\.wav: no such file"):
        read_audio(tmp_path / "a\nb\u2028.wav")


def test_joined_mp3_files_of_different_shapes_play_through(tmp_path, speech):
    first = encode(tmp_path / "a.mp3", speech, "libmp3lame", rate=44_100, layout="stereo")
    second = encode(tmp_path / "b.mp3", speech, "libmp3lame", rate=22_050)
    samples = read_audio(io.BytesIO(first.read_bytes() + second.read_bytes()))
    assert len(samples) == pytest.approx(2 * len(speech), abs=4000)


def read_to_the_end(source):
    """Returns the samples at 16 kHz, and the message of any error that followed them."""
    blocks, message = [], None
    with AudioReader(source) as reader:
        try:
            blocks.extend(reader)
        except AudioError as error:
            message = str(error)
    return soxr.resample(np.concatenate(blocks), reader.sample_rate, 16_000), message


@pytest.fixture(scope="module")
def talk(clips, speech):
    """Nearly 10 s of other words, and then `speech`."""
    return np.concatenate([clips["demo"].samples, speech])


@pytest.mark.parametrize(
    ("name", "codec", "shape", "error_seconds"),
    [
        ("a.opus", "libopus", {"rate": 48_000}, 0.02),
        ("over 64 KiB.oga", "flac", {"rate": 96_000}, 0.02),
        ("a.webm", "libopus", {"rate": 48_000}, 0.02),
        ("film.mkv", "flac", {"picture": True}, 0.02),
        ("a.ts", "mp2", {"rate": 32_000}, 0.02),
        ("a.flv", "aac", {}, 0.02),
        ("a.m4a", "aac", {}, 0.02),
        ("a.flac", "flac", {}, 0.02),
        # These have no timestamps, and ADTS has no steady bit rate either.
        ("a.mp3", "libmp3lame", {"rate": 44_100}, 0.1),
        ("bare.mp3", "libmp3lame", {"rate": 44_100, "options": {"write_xing": "0"}}, 0.1),
        ("a.ac3", "ac3", {"rate": 48_000}, 0.1),
        ("a.aac", "aac", {"rate": 32_000}, 1.0),
    ],
)
def test_damage_is_reported_and_later_words_keep_their_times(
    tmp_path, talk, speech, name, codec, shape, error_seconds
):
    path = encode(tmp_path / name, talk, codec, **shape)
    true_start = seconds_until(speech, read_audio(path))
    data = overwritten(path.read_bytes(), 0.2, 0.35)
    for source in [io.BytesIO(data)] + ([] if name.endswith(("m4a", "flv")) else [Pipe(data)]):
        samples, message = read_to_the_end(source)
        assert re.search(r"damaged: .*\d\.\d s could not be decoded, from [2-4]\.\d s on", message)
        assert seconds_until(speech, samples) == pytest.approx(true_start, abs=error_seconds)


@pytest.mark.parametrize("damage", ["one byte", "pages left out", "bytes left out", "first pages"])
def test_every_loss_in_an_ogg_file_is_noticed(tmp_path, talk, speech, damage):
    data = encode(tmp_path / "a.opus", talk, "libopus", rate=48_000).read_bytes()
    pages = [found.start() for found in re.finditer(b"OggS", data)]
    inside = pages[6] + 500
    damaged = {
        "one byte": data[:inside] + bytes([data[inside] ^ 1]) + data[inside + 1 :],
        "pages left out": data[: pages[6]] + data[pages[8] :],
        "bytes left out": data[:inside] + data[inside + 900 :],
        "first pages": data[: pages[2]] + bytes(pages[4] - pages[2]) + data[pages[4] :],
    }[damage]
    samples, message = read_to_the_end(io.BytesIO(damaged))
    assert f"damaged: {1 if 'byte' in damage else 2}.0 s" in message
    assert seconds_until(speech, samples) == pytest.approx((len(talk) - len(speech)) / 16_000, abs=0.02)


def test_an_ogg_file_may_lack_either_end_but_not_have_one_overwritten(tmp_path, sample):
    data = encode(tmp_path / "a.opus", sample.samples, "libopus", rate=48_000).read_bytes()
    pages = [found.start() for found in re.finditer(b"OggS", data)]
    broadcast = data[: pages[2]] + data[pages[5] : pages[8] + 700]
    assert len(read_audio(io.BytesIO(broadcast))) == pytest.approx(3 * 16_000, abs=800)
    assert len(read_audio(io.BytesIO(data + bytes(50_000)))) == pytest.approx(len(sample.samples), abs=800)
    assert "from 6.0 s on" in read_to_the_end(io.BytesIO(data[: pages[8]].ljust(len(data), b"\0")))[1]


@pytest.mark.parametrize(("gap", "silence"), [(5, 5), (0.1, 0), (20_000, 0)])
@pytest.mark.parametrize(
    ("name", "codec"), [("a.ts", "aac"), ("a.mkv", "aac"), ("a.mp4", "aac"), ("a.opus", "libopus")]
)
def test_a_gap_in_the_timestamps_is_silence_and_no_error(tmp_path, clips, speech, name, codec, gap, silence):
    both = np.concatenate([clips["word"].samples, np.zeros(16_000, np.float32), speech])
    start = seconds_until(speech, read_audio(encode(tmp_path / name, both, codec)))
    samples = read_audio(encode(tmp_path / name, both, codec, jumps=[(1.5, gap)]))
    assert seconds_until(speech, samples) == pytest.approx(start + silence, abs=0.02)


def test_short_gaps_do_not_add_up_to_a_drift(tmp_path, talk, speech):
    path = encode(tmp_path / "a.mka", talk, "flac", jumps=[(second, 0.1) for second in range(1, 10)])
    start = (len(talk) - len(speech)) / 16_000 + 0.9
    assert seconds_until(speech, read_audio(path)) == pytest.approx(start, abs=0.21)


def test_one_wild_timestamp_moves_nothing(tmp_path, speech):
    path = encode(tmp_path / "a.mka", speech, "pcm_s16le")
    expected, data = read_audio(path), bytearray(path.read_bytes())
    # A block of 2,052 bytes on track 1, and then its time in milliseconds.
    block = [found.end() for found in re.finditer(b"\xa3\x48\x04\x81", data)][20]
    data[block : block + 2] = (30_000).to_bytes(2, "big")
    assert np.array_equal(read_audio(io.BytesIO(data)), expected)


@pytest.mark.parametrize(
    ("suffix", "first_codec", "second_codec", "second_shape"),
    [
        ("mp3", "libmp3lame", "libmp3lame", {"rate": 48_000, "layout": "stereo"}),
        ("aac", "aac", "aac", {}),
        ("ts", "aac", "aac", {}),
        ("ts", "aac", "aac", {"delay_seconds": 9000}),
        ("webm", "libopus", "libopus", {}),
        ("ogg", "libopus", "libopus", {"layout": "stereo"}),
        ("ogg", "libopus", "flac", {"rate": 44_100}),
        ("wav", "pcm_s16le", "pcm_f32le", {"rate": 44_100, "layout": "stereo"}),
        ("aiff", "pcm_s16be", "pcm_s16be", {}),
        ("m4a", "aac", "alac", {}),
    ],
)
def test_joined_files_are_heard_one_after_the_other(
    tmp_path, clips, speech, suffix, first_codec, second_codec, second_shape
):
    first = encode(tmp_path / f"a.{suffix}", clips["kitchen"].samples, first_codec)
    second = encode(tmp_path / f"b.{suffix}", speech, second_codec, **second_shape)
    start = len(read_audio(first)) / 16_000 + seconds_until(speech, read_audio(second))
    data = first.read_bytes() + second.read_bytes()
    for source in [io.BytesIO(data)] + ([] if suffix == "m4a" else [Pipe(data)]):
        assert seconds_until(speech, read_audio(source)) == pytest.approx(start, abs=0.15)


def test_a_cover_picture_between_joined_mp3_files_is_not_damage(tmp_path, speech):
    data = encode(tmp_path / "a.mp3", speech, "libmp3lame", rate=44_100).read_bytes()
    tag = b"ID3\x03\0\0" + bytes([0, 8, 0, 0]) + np.random.default_rng(0).bytes(8 << 14)
    samples = read_audio(io.BytesIO(data + b"TAG".ljust(128, b"\0") + tag + data))
    assert len(samples) == pytest.approx(2 * len(speech), abs=2400)


@pytest.mark.parametrize(
    ("scale", "codec"), [(2**15, "pcm_f32le"), (2**23, "pcm_f32le"), (2**31, "pcm_f64le")]
)
def test_floats_scaled_like_integers_are_scaled_back_or_named(tmp_path, speech, scale, codec):
    path = encode(tmp_path / "a.wav", speech * scale, codec)
    assert np.allclose(read_audio(path), speech, atol=1e-5)
    with pytest.raises(AudioError, match="scaled like integers"):
        read_audio(Pipe(path.read_bytes()))


def test_floats_that_are_only_loud_are_left_alone(tmp_path, speech):
    assert np.allclose(
        read_audio(encode(tmp_path / "a.wav", speech * 20, "pcm_f32le")), speech * 20, atol=1e-4
    )


def test_sound_that_starts_after_the_picture_keeps_its_time(tmp_path, speech):
    samples = read_audio(encode(tmp_path / "late.mkv", speech, "flac", picture=True, delay_seconds=2))
    assert not samples[:32_000].any()
    assert np.allclose(samples[32_000:], speech, atol=1e-3)


@pytest.mark.parametrize(
    ("name", "codec", "options"),
    [
        ("a.wav", "pcm_s16le", None),
        ("a.flac", "flac", None),
        ("a.mp3", "libmp3lame", None),
        ("a.m4a", "aac", {"movflags": "faststart"}),
        ("a.mka", "flac", None),
    ],
)
def test_a_truncated_file_gives_what_it_has_and_says_so(tmp_path, sample, name, codec, options):
    path = encode(tmp_path / name, sample.samples, codec, options=options)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    seconds, message = read_until_error(path)
    assert 3 < seconds < 6
    assert message.startswith(f"{path}: truncated")


def test_audio_before_a_nan_is_given(tmp_path, speech):
    path = encode(tmp_path / "nan.wav", speech, "pcm_f32le")
    data = bytearray(path.read_bytes())
    struct.pack_into("<f", data, data.index(b"data") + 8 + 4 * 32_000, float("nan"))
    assert read_until_error(io.BytesIO(data)) == (2.0, "the input: has NaN or infinite samples at 2.0 s")


def test_unusable_files_are_named_with_the_cause(tmp_path, sample):
    wav = sample.path.read_bytes()
    m4a = encode(tmp_path / "whole.m4a", sample.samples[:32_000], "aac").read_bytes()
    contents = {
        "is empty": b"",
        "not an audio or video file": b"Minutes of the meeting\n" * 200,
        "header cannot be read": wav[:20],
        "truncated": wav[:44],
        "holds no audio samples": wav[:40] + bytes(4),
        "index is missing": m4a[: len(m4a) // 2],
        "sample rate of 100 Hz": wav[:24] + struct.pack("<II", 100, 200) + wav[32:],
        "no audio track": encode(tmp_path / "mute.mp4", sample.samples, None, picture=True).read_bytes(),
    }
    for cause, data in contents.items():
        (tmp_path / "bad.wav").write_bytes(data)
        with pytest.raises(AudioError, match=f"bad.wav: .*{cause}"):
            read_audio(tmp_path / "bad.wav")
    with pytest.raises(AudioError, match="absent.wav: no such file"):
        read_audio(tmp_path / "absent.wav")
    with pytest.raises(AudioError, match="directory"):
        read_audio(tmp_path)
    with sample.path.open() as text, pytest.raises(AudioError, match="binary mode"):
        read_audio(text)


def test_playlists_open_no_file_and_no_connection(tmp_path, sample, monkeypatch):
    monkeypatch.chdir(tmp_path)
    encode(tmp_path / "other.mp3", sample.samples[:16_000], "libmp3lame")
    hls = "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{}\n#EXT-X-ENDLIST\n"
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/a.mp3"
        for text in ("ffconcat version 1.0\nfile other.mp3\n", hls.format("other.mp3"), hls.format(url)):
            (tmp_path / "list.m3u8").write_text(text)
            with pytest.raises(AudioError, match="playlists are not followed"):
                read_audio("list.m3u8")
        with pytest.raises(AudioError, match="no such file"):
            read_audio(url)
        with pytest.raises(BlockingIOError):
            listener.accept()


def test_ctrl_c_while_waiting_for_a_pipe_is_not_swallowed(sample):
    class Interrupted(Pipe):
        def readinto(self, buffer):
            if self.bytes_taken > 100_000:
                raise KeyboardInterrupt
            return super().readinto(buffer)

    with pytest.raises(KeyboardInterrupt):
        read_audio(Interrupted(sample.path.read_bytes()))
