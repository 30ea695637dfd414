"""Deepgram's pre-recorded protocol: POST /v1/listen, with a whole recording as the request's body."""

import asyncio
import uuid
from collections.abc import Iterator, Sequence
from contextlib import AsyncExitStack
from itertools import pairwise
from tempfile import TemporaryFile
from typing import IO

from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from ced.audio.wav import wav_header
from ced.audio.wire import SAMPLE_BYTES
from ced.errors import ServingError, SettingsError
from ced.events import Commit, Event, Word
from ced.serving.deepgram.calls import Call, mean_confidence, styled_text, word_record
from ced.serving.deepgram.options import FileOptions
from ced.serving.sockets import Message
from ced.serving.uploads import UploadRoute, limited_body
from ced.text.prose import PARAGRAPHS, SENTENCES, ProseCutter, SpeakerRun, cut_runs, speaker_runs
from ced.text.transcript import Transcript, find_words

# A word's times leave out its edges, so the gap between two words is this much longer than the real pause.
_GAP_EXCESS_SECONDS = 0.25


class Prerecorded(UploadRoute):
    def refusal(self, error: ServingError) -> Message:
        return Call(self.service.model).refusal(error)

    async def respond(self, request: Request, held: AsyncExitStack) -> Response:
        call = Call(self.service.model)
        with self.service.reporting():
            if request.headers.get("content-type", "").lower().startswith("application/json"):
                raise SettingsError("this server fetches no url: send the recording itself as the body")
            options = FileOptions.from_query(request.query_params)
            settings = options.stream_settings(self.service.default_settings)
            await self.service.prepare(settings)
            encoding = settings.pop("encoding")
            resolved = self.service.resolve(**settings)
            is_raw = encoding in SAMPLE_BYTES
            header = wav_header(encoding, resolved.sample_rate, resolved.channels) if is_raw else b""
            file = held.enter_context(TemporaryFile())  # noqa: SIM115 (`held` closes it)
            await self._receive(request, file, header, call)
            reader = await self.open_audio(file, held, options.multichannel)
        call.describe(options)
        call.channels = reader.channels
        session = self.recognise("deepgram_files", reader, settings, request, held)
        events = [item async for item in session.events() if isinstance(item, Event)]
        return await asyncio.to_thread(_reply, events, options, call)

    async def _receive(self, request: Request, file: IO[bytes], header: bytes, call: Call) -> None:
        """Store the body in `file`. Raw samples get the WAV `header` in front, unless they have one."""
        limits = self.service.limits
        async for piece in limited_body(request, limits.max_upload_bytes, limits.idle_seconds):
            call.audio_digest.update(piece)
            if piece:
                await asyncio.to_thread(file.write, piece if piece.startswith(b"RIFF") else header + piece)
                header = b""
        file.seek(0)


def _reply(events: Sequence[Event], options: FileOptions, call: Call) -> Response:
    whole, model = Transcript.from_events(events), call.metadata["model_uuid"]
    results = {"channels": [_channel(own, options) for own in whole.channels or [whole]]}
    if options.utterances:
        results["utterances"] = sorted(_utterances(events, options), key=lambda each: each["start"])
    models = {"models": [model], "model_info": {model: call.metadata["model_info"]}}
    return JSONResponse({"metadata": call.summary(whole.duration) | models, "results": results})


def _channel(transcript: Transcript, options: FileOptions) -> Message:
    words = [word_record(word, options) for word in transcript.words]
    best = {
        "transcript": styled_text(transcript.text, options),
        "confidence": mean_confidence(words),
        "words": words,
    }
    if options.paragraphs or options.smart_format:
        best["paragraphs"] = paragraphs(transcript.text, transcript.words)
    detected = {"detected_language": transcript.language} if options.detect_language else {}
    return {"alternatives": [best], **detected}


def _utterances(events: Sequence[Event], options: FileOptions) -> Iterator[Message]:
    commits: dict[int, list[Commit]] = {}
    for event in events:
        if isinstance(event, Commit):
            commits.setdefault(event.channel or 0, []).append(event)
    for channel, own in commits.items():
        for run in speaker_runs(own, options.utt_split + _GAP_EXCESS_SECONDS):
            words = [word_record(word, options) for word in run.words]
            yield {
                "id": str(uuid.uuid4()),
                "channel": channel,
                "start": run.start,
                "end": run.end,
                "transcript": styled_text(run.text, options),
                "confidence": mean_confidence(words),
                "words": words,
            } | ({} if run.speaker is None else {"speaker": run.speaker})


def paragraphs(text: str, words: Sequence[Word]) -> Message:
    """Deepgram's `paragraphs` field. `words` are those of `text`, as `spelled_words` gives them."""
    runs = [
        run for block in _dictated_paragraphs(text, words) for run in cut_runs(block, ProseCutter(PARAGRAPHS))
    ]
    speakers = pairwise([None, *(run.speaker for run in runs)])
    labels = ["" if now == before else f"Speaker {now}: " for before, now in speakers]
    return {
        "transcript": "\n".join(f"\n{label}{run.text}" for label, run in zip(labels, runs, strict=True)),
        "paragraphs": list(map(_paragraph_record, runs)),
    }


def _dictated_paragraphs(text: str, words: Sequence[Word]) -> list[list[Commit]]:
    """Split the text at its blank lines. Each part is a list of commits of one word each."""
    blocks: list[list[Commit]] = []
    for between, word in find_words([Commit(text, tuple(words), 0.0)])[0]:
        if not blocks or "\n\n" in (between or ""):
            blocks.append([])
        blocks[-1].append(Commit((" " if between is None else between) + word.text, (word,), 0.0))
    return blocks


def _paragraph_record(paragraph: SpeakerRun) -> Message:
    sentences = cut_runs([Commit(paragraph.text, paragraph.words, 0.0)], ProseCutter(SENTENCES))
    return {
        "sentences": [{"text": each.text, "start": each.start, "end": each.end} for each in sentences],
        "num_words": len(paragraph.words),
        "start": paragraph.start,
        "end": paragraph.end,
    } | ({} if paragraph.speaker is None else {"speaker": paragraph.speaker})
