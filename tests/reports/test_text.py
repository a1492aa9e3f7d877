import pytest

from titofuzz.data.finding import Strip
from titofuzz.reports.text import spelled_tokens, whole_characters

IDS = list("a€é".encode())
TOKENS = ["a", *(f"<0x{id:02X}>" for id in IDS[1:])]


@pytest.mark.parametrize(
    ("mark", "mask", "shown"),
    [
        (1, None, ["a", "€", "", "", "é", ""]),
        (2, None, ["a", "", "€", "", "é", ""]),
        (None, [0, 0, 0, 0, 0, 1], ["a", "€", "", "", *TOKENS[4:]]),
    ],
)
def test_bytes_are_shown_as_characters_unless_the_mask_cuts_one(mark, mask, shown):
    assert spelled_tokens(Strip("ids", IDS, TOKENS, 0, len(IDS), mark, mask)) == shown


def test_a_character_cut_by_the_window_stays_in_bytes():
    assert spelled_tokens(Strip("ids", IDS[:3], TOKENS[:3], 0, 6, None, None)) == TOKENS[:3]


def test_a_token_may_hold_text_and_parts_of_two_characters():
    tokens = [" <0xE2><0x82>", "<0xAC>a<0xC3>", "<0xA9>", "b"]
    assert whole_characters(tokens) == [" €", "aé", "", "b"]
