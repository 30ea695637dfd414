"""A wrapper for each peer, whose `steps` turns samples into `Step`s. Runs in the peers' own environment.

All but Moonshine get the same checkpoint, int8 where they can use it. Unless their class says otherwise,
they decode greedily and have no voice detector.
"""

import base64
import functools
import gzip
import json
import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from huggingface_hub import snapshot_download

SAMPLE_RATE = 16_000


@dataclass(frozen=True)
class Step:
    """What a system says once it has heard `audio_time` seconds."""

    audio_time: float
    committed: str
    partial: str = ""


@dataclass(frozen=True)
class Weights:
    pytorch: Path
    ctranslate2: Path

    @classmethod
    def fetch(cls, model: str, folder: Path) -> "Weights":
        """Downloads the checkpoint from the hub, and converts it into `folder` once."""
        hub_id = model if "/" in model else f"openai/whisper-{model}"
        pytorch = Path(snapshot_download(hub_id, allow_patterns=["*.json", "*.txt", "model.safetensors"]))
        converted = folder / hub_id.replace("/", "--")
        if not converted.exists():
            from ctranslate2.converters import TransformersConverter

            partial = converted.with_name(converted.name + ".partial")
            converter = TransformersConverter(
                str(pytorch), copy_files=["tokenizer.json", "preprocessor_config.json"]
            )
            converter.convert(str(partial), quantization="int8", force=True)
            partial.rename(converted)
        return cls(pytorch, converted)

    def alignment_heads(self) -> str:
        """The alignment heads in WhisperLiveKit's encoding. It does not read them from a local checkpoint."""
        config = json.loads((self.pytorch / "config.json").read_text())
        mask = np.zeros((config["decoder_layers"], config["decoder_attention_heads"]), dtype=bool)
        generation = json.loads((self.pytorch / "generation_config.json").read_text())
        for layer, head in generation["alignment_heads"]:
            mask[layer, head] = True
        return base64.b85encode(gzip.compress(mask.tobytes())).decode()


class FasterWhisper:
    name = "faster-whisper int8"
    offline = True
    beam_size = 1

    def __init__(self, weights: Weights, language: str, step_seconds: float) -> None:
        from faster_whisper import WhisperModel

        self.model = WhisperModel(str(weights.ctranslate2), device="cpu", compute_type="int8")
        self.language = language

    def steps(self, samples: np.ndarray) -> Iterator[Step]:
        segments, _ = self.model.transcribe(samples, language=self.language, beam_size=self.beam_size)
        yield Step(len(samples) / SAMPLE_RATE, "".join(segment.text for segment in segments))


class FasterWhisperBeam(FasterWhisper):
    name = "faster-whisper int8, beam 5"
    beam_size = 5  # its default


class FasterWhisperBatched(FasterWhisper):
    """This pipeline has a voice detector of its own."""

    name = "faster-whisper int8, batched"

    def __init__(self, weights: Weights, language: str, step_seconds: float) -> None:
        from faster_whisper import BatchedInferencePipeline

        super().__init__(weights, language, step_seconds)
        self.model = BatchedInferencePipeline(self.model)


class _WhisperLiveKit:
    """Calls WhisperLiveKit's processor as its server does, but in fixed steps, so timing changes no text."""

    offline = False

    def __init__(self, language: str, step_seconds: float, **config: object) -> None:
        from whisperlivekit.core import TranscriptionEngine

        self.step_samples = round(step_seconds * SAMPLE_RATE)
        # Unless `warmup_file` is empty it downloads a clip. The caller warms up on local audio.
        self.engine = TranscriptionEngine(
            lan=language, backend="faster-whisper", vac=False, vad=False, warmup_file="", **config
        )

    def steps(self, samples: np.ndarray) -> Iterator[Step]:
        from whisperlivekit.core import online_factory

        processor = online_factory(self.engine.args, self.engine.asr)
        for start in range(0, len(samples), self.step_samples):
            end = min(start + self.step_samples, len(samples))
            processor.insert_audio_chunk(samples[start:end], end / SAMPLE_RATE)
            tokens = self.finish(processor) if end == len(samples) else processor.process_iter()[0]
            committed = "".join(token.text for token in tokens)
            yield Step(end / SAMPLE_RATE, committed, processor.get_buffer().text or "")

    def finish(self, processor) -> list:
        raise NotImplementedError


class LocalAgreement(_WhisperLiveKit):
    name = "WhisperLiveKit LocalAgreement"

    def __init__(self, weights: Weights, language: str, step_seconds: float) -> None:
        super().__init__(
            language, step_seconds, backend_policy="localagreement", model_dir=str(weights.ctranslate2)
        )
        model = self.engine.asr.model
        transcribe = model.transcribe

        @functools.wraps(transcribe)
        def greedy(audio: np.ndarray, **options: object) -> object:
            return transcribe(audio, **{**options, "beam_size": 1})  # it has no setting for this

        model.transcribe = greedy

    def finish(self, processor) -> list:
        return processor.process_iter()[0] + processor.finish()[0]


class AlignAtt(_WhisperLiveKit):
    name = "WhisperLiveKit AlignAtt"

    def __init__(self, weights: Weights, language: str, step_seconds: float) -> None:
        super().__init__(
            language,
            step_seconds,
            backend_policy="simulstreaming",
            encoder_model_path=str(weights.ctranslate2),
            decoder_model_path=str(weights.pytorch),
            custom_alignment_heads=weights.alignment_heads(),
            beams=1,
        )

    def finish(self, processor) -> list:
        return processor.start_silence()[0]


class Moonshine:
    """The English model that its package carries. A line is final once its voice detector has ended it."""

    name = "Moonshine tiny"
    offline = False

    def __init__(self, weights: Weights, language: str, step_seconds: float) -> None:
        from moonshine_voice import ModelArch, Transcriber, get_model_path

        self.step_samples = round(step_seconds * SAMPLE_RATE)
        self.model = Transcriber(get_model_path("tiny-en"), ModelArch.TINY, update_interval=math.inf)

    def steps(self, samples: np.ndarray) -> Iterator[Step]:
        written = 0
        with self.model.create_stream() as stream:
            stream.start()
            for start in range(0, len(samples), self.step_samples):
                end = min(start + self.step_samples, len(samples))
                stream.add_audio(samples[start:end].tolist(), SAMPLE_RATE)
                lines = (stream.stop() if end == len(samples) else stream.update_transcription()).lines
                texts = [f" {line.text}" if line.text else "" for line in lines]
                final = len(lines) if end == len(samples) else sum(line.is_complete for line in lines)
                yield Step(end / SAMPLE_RATE, "".join(texts[written:final]), "".join(texts[final:]))
                written = final


SYSTEMS = {
    "local-agreement": LocalAgreement,
    "align-att": AlignAtt,
    "faster-whisper": FasterWhisper,
    "faster-whisper-beam": FasterWhisperBeam,
    "faster-whisper-batched": FasterWhisperBatched,
    "moonshine": Moonshine,
}
