import pytest
from stock import stock_tiny

from ced.text.prompts import prompt_tokens


@pytest.mark.parametrize(
    ("prompt", "read"),
    [
        ("Ada, Bo", " Ada, Bo."),
        ("Ada, Bo,\n", " Ada, Bo."),
        ('He said "Go!"', ' He said "Go!"'),
        ("東京、大阪", " 東京、大阪。"),
        ("यह दिल्ली है।", " यह दिल्ली है।"),
        ("i think so. yes it is...", " i think so. Yes it is."),
        (" , ", ""),
    ],
)
def test_a_prompt_is_read_as_a_finished_sentence(prompt, read):
    tokenizer = stock_tiny().tokenizer
    assert tokenizer.decode(prompt_tokens(tokenizer, prompt)) == read
