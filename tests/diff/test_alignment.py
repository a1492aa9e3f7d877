from hypothesis import given
from hypothesis import strategies as st

from titofuzz.format.alignment import Hunk, hunks

texts = st.lists(st.sampled_from(["a", "b", " ", "\n", "<|x|>", "."]), max_size=30).map("".join)


@given(texts, texts)
def test_the_hunks_turn_the_old_text_into_the_new(old, new):
    patched = old
    for hunk in reversed(hunks(old, new)):
        assert old[hunk.old_at :].startswith(hunk.old)
        assert new[hunk.new_at :].startswith(hunk.new)
        patched = patched[: hunk.old_at] + hunk.new + patched[hunk.old_at + len(hunk.old) :]
    assert patched == new


def test_repeated_turns_are_paired_in_order():
    found = hunks("<|user|>\na<|end|>\n" * 200, "<|user|>\n<think>\n</think>\na<|end|>\n" * 200)
    assert [hunk.new for hunk in found] == ["<think>\n</think>\n"] * 200


def test_a_hunk_includes_a_part_of_itself_and_nothing_else():
    both = Hunk(5, 5, "a", "QaZ")
    assert both.includes(Hunk(5, 5, "a", "Qa"))
    assert not both.includes(Hunk(5, 5, "a", "Xa"))
    assert not both.includes(Hunk(9, 9, "a", "Qa"))
