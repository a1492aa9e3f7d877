import pytest

from titofuzz.data.finding import Strip
from titofuzz.reports.text import spelled_tokens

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
def test_a_stand_ins_bytes_are_shown_as_characters_unless_the_mask_cuts_one(mark, mask, shown):
    assert spelled_tokens(Strip("ids", IDS, TOKENS, 0, len(IDS), mark, mask)) == shown


def test_a_character_cut_by_the_window_and_a_real_vocabularys_bytes_stay():
    assert spelled_tokens(Strip("ids", IDS[:3], TOKENS[:3], 0, 6, None, None)) == TOKENS[:3]
    assert spelled_tokens(Strip("ids", [id + 3 for id in IDS], TOKENS, 0, 6, None, None)) == TOKENS
