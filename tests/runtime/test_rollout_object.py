from concurrent.futures import ThreadPoolExecutor
from itertools import compress

import numpy
import pytest

import titofuzz
from titofuzz.data.messages import make_call, make_result, say

ASKED, AGAIN = [say("user", "Hi.")], [say("user", "Again.")]
CALL = make_call("f", {"x": "a"})
CALLING = say("assistant", "", tool_calls=[CALL])


def prompt_of(model, messages):
    return model.tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=False)


def test_sampled_ids_and_their_logprobs_are_kept_as_they_came(model_of):
    model = model_of("builtin:chatml")
    rollout = titofuzz.Rollout(model.tokenizer, ASKED)
    assert rollout.prompt == prompt_of(model, ASKED)
    first, second = [*(id for char in "the end" for id in model.encode(char)), model.eos_id], model.encode("Cut")
    assert first != model.encode("the end<|im_end|>")
    assert rollout.add_sample(numpy.array(first), numpy.full(len(first), -1.0)) == say("assistant", "the end")
    rollout.add_messages(AGAIN)
    rollout.add_sample(second, [-2] * len(second))
    rollout.add_messages(AGAIN)
    assert model.decode(rollout.prompt) == model.decode(prompt_of(model, rollout.messages))
    (sample,) = rollout.samples()
    assert list(compress(sample.ids, sample.mask)) == first + second
    assert list(compress(sample.logprobs, sample.mask)) == [-1.0] * len(first) + [-2.0] * len(second)
    assert (sum(sample.logprobs), sample.mask[-1]) == (-len(first) - 2 * len(second), 1)


def test_a_turn_that_was_cut_off_can_be_continued(model_of):
    model = model_of("builtin:chatml")
    rollout = titofuzz.Rollout(model.tokenizer, ASKED)
    rollout.add_sample(model.encode("Hel"))
    assert rollout.add_sample(model.encode("lo.<|im_end|>"))["content"] == "Hello."
    assert (len(rollout.messages), rollout.samples()[0].logprobs) == (2, None)


@pytest.mark.parametrize("keep_history", [False, True])
def test_a_new_user_turn_forks_where_the_template_drops_reasoning(model_of, keep_history):
    model = model_of("builtin:reasoning")
    rollout = titofuzz.Rollout(model.tokenizer, ASKED, keep_history=keep_history)
    rollout.add_sample(model.encode("Look.</think>{}<|im_end|>"), message=CALLING | {"reasoning_content": "Look."})
    rollout.add_messages([make_result(CALL, "b")])
    rollout.add_sample(
        model.encode("Hm.</think>Done.<|im_end|>"), message=say("assistant", "Done.", reasoning_content="Hm.")
    )
    rollout.add_messages(AGAIN)
    assert (rollout.prompt == prompt_of(model, rollout.messages)) is not keep_history
    assert rollout.add_sample(model.encode("So.</think>Yes.<|im_end|>"))["content"] == "<think>So.</think>Yes."
    samples = rollout.samples()
    assert [model.decode(list(compress(it.ids, it.mask))).count("<|im_end|>") for it in samples] == (
        [3] if keep_history else [2, 1]
    )
    assert keep_history or "rewrites earlier turns" in samples[1].fork_reason


def test_a_declined_step_and_a_new_history_fork_with_their_reasons(model_of):
    model = model_of("builtin:plain-marks")
    rollout = titofuzz.Rollout(model.tokenizer, ASKED, keep_history=True)
    for change in rollout.add_messages, rollout.rewrite:
        rollout.add_sample(model.encode(" Hello."))
        change(AGAIN)
        assert rollout.prompt == prompt_of(model, rollout.messages)
    rollout.add_sample(model.encode(" Hello."))
    first, declined, replaced = (sample.fork_reason for sample in rollout.samples())
    assert (first, replaced) == (None, "the history was replaced")
    assert "no stop token" in declined


@pytest.mark.parametrize(
    ("has_reply", "slip", "complaint"),
    [
        (False, lambda it, _: it.add_messages(AGAIN), "no sampled turn"),
        (False, lambda it, ids: it.add_sample(it.prompt + ids), "only the sampled ones"),
        (False, lambda it, ids: it.add_sample([ids]), "one flat list"),
        (False, lambda it, ids: it.add_sample(ids, [0.0]), "one for each sampled id"),
        (False, lambda it, ids: it.add_sample(ids, message=ASKED[0]), "an assistant turn"),
        (True, lambda it, ids: it.add_sample(ids), "call add_messages"),
        (True, lambda it, _: it.add_messages([say("critic", "No.")]), "the template rejects"),
        (True, lambda it, _: it.rewrite(it.messages), "should await a reply"),
    ],
)
def test_a_slip_is_named_and_changes_nothing(model_of, has_reply, slip, complaint):
    model = model_of("builtin:reference")
    rollout = titofuzz.Rollout(model.tokenizer, ASKED)
    ids = [*model.encode("Hello."), rollout.stop_ids[0]]
    if has_reply:
        rollout.add_sample(ids)
    before = rollout.prompt, rollout.messages, rollout.samples()
    with pytest.raises(titofuzz.RemedyError, match=complaint):
        slip(rollout, ids)
    assert (rollout.prompt, rollout.messages, rollout.samples()) == before


def rendered_messages(tokenizer):
    """Makes the tokenizer note the length of each conversation that it renders."""
    sizes, apply = [], tokenizer.apply_chat_template
    tokenizer.apply_chat_template = lambda messages, **it: sizes.append(len(messages)) or apply(messages, **it)
    return sizes


def test_a_late_step_renders_no_more_than_an_early_one_and_a_mask_grows_linearly(model_of):
    model = model_of("builtin:chatml")
    sizes, costs = rendered_messages(model.tokenizer), []
    rollout = titofuzz.Rollout(model.tokenizer, ASKED)
    for number in range(200):
        sizes.clear()
        rollout.add_sample(model.encode(f"Reply {number}<|im_end|>"))
        rollout.add_messages([say("user", f"Is <b>{number}</b> it?")])
        costs.append(sum(sizes))
    assert max(costs[20:]) <= costs[1] * 2
    assert rollout.prompt == prompt_of(model, rollout.messages)
    for turns in 20, 200:
        sizes.clear()
        ids, mask = titofuzz.assistant_mask(model.tokenizer, rollout.messages[: 2 * turns])
        costs.append(sum(sizes))
    assert costs[-1] <= 10 * costs[-2]
    assert (ids, mask) == (rollout.samples()[0].ids, rollout.samples()[0].mask)


def test_threads_share_a_tokenizer_that_others_truncate_with():
    tokenizer = titofuzz.load_model("builtin:chatml").tokenizer

    def episode(number):
        tokenizer("Another thread's batch", truncation=True, max_length=2)
        messages = [say(role, f"{role} {number} and more " * 20) for role in ("user", "assistant") * 3]
        return titofuzz.assistant_mask(tokenizer, messages)[0], messages

    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(episode, range(24)))
    assert all(ids == tokenizer.apply_chat_template(messages, return_dict=False) for ids, messages in results)
