"""A prompt may change spellings, but neither the style nor how much is written."""

import numpy as np
import pytest
from spoken import silence, word_errors

NAMES = "Kubernetes, Grafana, ComfyUI, PostgreSQL, Siobhan"


@pytest.mark.parametrize("mode", [{}, {"live": True}, {"offline": True}], ids=str)
@pytest.mark.parametrize("prompt", [NAMES, "so we looked at the logs and then we went home", "its own words"])
def test_a_prompt_removes_no_speech_and_no_capitals(tiny, clips, prompt, mode):
    first, second = clips["kitchen"], clips["train"]
    audio = np.concatenate([first.samples, silence(1), second.samples])
    prompt = first.text if prompt == "its own words" else prompt
    text = tiny.transcribe(audio, language="en", prompt=prompt, **mode).text
    assert word_errors(f"{first.text} {second.text}", text) <= 1
    assert text[0].isupper() and text[-1] in ".?"


@pytest.mark.parametrize("mode", [{}, {"live": True}, {"revise": True}, {"offline": True}], ids=str)
def test_a_prompt_in_capitals_gives_the_text_of_an_ordinary_one(tiny, clips, mode):
    prompt = "We looked at the house and then we went home. It was a very long day for all of us."
    shouted, ordinary = (
        tiny.transcribe(clips["train"].samples, language="en", prompt=each, **mode)
        for each in (prompt.upper(), prompt)
    )
    assert shouted.words == ordinary.words


def test_a_prompt_that_silences_the_decoder_is_given_up(tiny, clips, monkeypatch):
    tokenizer = tiny.recogniser.tokenizer
    monkeypatch.setattr("ced.streaming.transcriber.prompt_tokens", lambda *_: tokenizer.encode(" ." * 100))
    clip = clips["kitchen"]
    text = tiny.transcribe(clip.samples, language="en", prompt="any", live=True).text
    assert word_errors(clip.text, text) <= 1


def test_a_prompt_turns_no_noise_into_text(tiny, speech_dir):
    noises = sorted((speech_dir / "train-noise").glob("esc10-3-14*"))
    prompt = "We spoke about the house. " * 30
    assert {tiny.transcribe(path, live=True, language="en", prompt=prompt).text for path in noises} == {""}
    # Heard whole, a sneeze can pass for a word with or without a prompt.
    silent = [path for path in noises if not tiny.transcribe(path, language="en").text]
    assert len(silent) >= len(noises) - 1
    assert {tiny.transcribe(path, language="en", prompt=prompt).text for path in silent} == {""}
