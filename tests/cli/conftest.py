import pytest


@pytest.fixture(scope="session")
def hello(tiny, clips):
    """The library's text for the sample of one word. Its case and punctuation may vary with the processor."""
    text = tiny.transcribe(clips["word"].path, language="en").text
    assert text
    return text
