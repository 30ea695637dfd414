import pytest
from stock import stock_tiny

from ced.text.tokenizer import prompt_tokens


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
        ("SET IT IN A COLD PLACE. THEN I DON'T ASK JOHN", " Set it in a cold place. Then I don't ask John."),
        ("GOOD MORNING", " Good morning."),
        ("NASA, IBM, COPD, KUBERNETES", " NASA, IBM, COPD, Kubernetes."),
        ("She read it. DO NOT OPEN THE DOOR", " She read it. Do not open the door."),
        ("The WHO and the US agree", " The WHO and the US agree."),
        ("ЭТО ОЧЕНЬ ХОРОШО", " Это очень хорошо."),
    ],
)
def test_a_prompt_is_read_as_a_finished_sentence(prompt, read):
    tokenizer = stock_tiny().tokenizer
    assert tokenizer.decode(prompt_tokens(tokenizer, prompt)) == read
