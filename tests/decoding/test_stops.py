import pytest
from scripted import heard, step

from ced.decoding.stops import doubts_the_edge, most_tokens, ran_out_of_audio


def test_a_second_of_audio_holds_thirty_tokens_and_none_a_few():
    assert [most_tokens(frames) for frames in (0, 50, 100)] == [8, 38, 68]


@pytest.mark.parametrize(
    ("behind_edge", "probability", "stops"), [(8, 0.49, True), (9, 0.49, False), (8, 0.5, False)]
)
def test_a_doubtful_token_at_the_edge_stops(behind_edge, probability, stops):
    assert doubts_the_edge(step(probability, peak=200 - behind_edge), [], heard(200)) == stops


@pytest.mark.parametrize(
    ("peaks_before", "peak", "stops"),
    [
        *[([185], 100, True), ([184], 100, False)],  # how near the edge the text came
        *[([185], 169, True), ([185], 170, False)],  # how far back this token looks
        *[([185, 120], 100, True), ([185, 120, 120], 100, False)],
        ([], 0, False),
    ],
)
def test_looking_back_from_the_edge_stops(peaks_before, peak, stops):
    assert ran_out_of_audio(step(peak=peak), [step(peak=at) for at in peaks_before], heard(200)) == stops
