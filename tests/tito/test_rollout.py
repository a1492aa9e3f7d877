import base64
import re
import sys
import time
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import settings
from hypothesis.stateful import run_state_machine_as_test

import titofuzz
from titofuzz.models.sources import resolve
from titofuzz.properties.tito.oracle import specimen, true_bridge
from titofuzz.subjects import guard


def kinds(result):
    return {finding.kind: finding for finding in result.findings}


def roles(finding):
    return [message["role"] for message in finding.case.messages]


@pytest.mark.parametrize(
    ("name", "loop"),
    [
        *(("builtin:reasoning", loop) for loop in (None, "fork", titofuzz.bridge)),
        *((name, None) for name in ("phi3", "trl/glm4moe", "trl/gptoss")),
    ],
)
def test_the_sound_loops_hold(cell, name, loop):
    result = cell("rollout", name, bridge=loop)
    assert (result.status, result.findings) == ("holds", [])


NESTED_CLOSERS = """{%- for m in messages %}<|im_start|>{{ m.role + '\\n' }}
{%- if not m.tool_calls or loop.index < 3 %}{{ m.content }}{% endif %}
{%- for call in m.tool_calls or [] %}<|call|>{{ call.function | tojson }}<|call_end|>{% endfor %}
{%- if m.tool_calls %}<|calls_end|>{% endif %}<|im_end|>{% endfor %}
{%- if add_generation_prompt %}<|im_start|>{{ 'assistant\\n' }}{% endif %}"""


def test_markup_that_closes_the_calls_is_not_taken_for_the_terminator(tmp_path):
    (tmp_path / "nested.jinja").write_text(NESTED_CLOSERS)
    model = titofuzz.load_model(tmp_path / "nested.jinja")
    case = specimen(model, "u11").case.put(("messages", 3, "content"), "dropped")
    cut = true_bridge(titofuzz.Trial(model, case).turns[1])
    assert model.token_text(cut.terminator) == "<|im_end|>"
    assert model.decode(cut.bridge).startswith("<|im_start|>tool")


def test_a_fault_that_needs_an_unusual_sample_is_hostile(cell):
    def rejects_other_splits(tokenizer, messages, ids, new_messages, tools=None, **kwargs):
        result = titofuzz.bridge(tokenizer, messages, ids, new_messages, tools, **kwargs)
        is_usual = tokenizer.encode(tokenizer.decode(ids), add_special_tokens=False) == ids
        return result if is_usual else "unusual"

    assert kinds(cell("rollout", "builtin:chatml", bridge=rejects_other_splits))["loop-result"].tier == "hostile"


def test_a_template_without_stop_tokens_has_nothing_to_simulate(cell):
    assert cell("rollout", "builtin:plain-marks").status == "not-applicable"


def test_reencoding_fails_on_one_reply_with_another_split(cell):
    finding = kinds(cell("rollout", "builtin:chatml", bridge="reencode"))["sample-retokenized"]
    assert (finding.severity, roles(finding)) == ("error", ["user", "assistant", "user"])
    assert "split in two" in finding.details[2]
    assert finding.details[-1].startswith(f"id {finding.strips[0].mark} is ")
    assert "titofuzz" not in finding.script.split("def bridge")[1]


def test_subtraction_loses_the_newline_or_doubles_the_header(cell):
    assert kinds(cell("rollout", "qwen2.5", bridge="dummy-delta"))["whitespace-lost"].details[-1].endswith("198 '\\n'")
    assert "stop-doubled" in kinds(cell("rollout", "trl/glm4moe", bridge="dummy-delta"))


def sound(tokenizer, messages, ids, new_messages, tools):
    return titofuzz.bridge(tokenizer, messages, ids, new_messages, tools)


def drops_half_characters(tokenizer, messages, ids, new_messages, tools):
    return sound(
        tokenizer, messages, ids[:-1] if tokenizer.decode(ids).endswith("\ufffd") else ids, new_messages, tools
    )


def test_the_smallest_rollout_is_also_cut_inside_a_character():
    model = titofuzz.load_model(replace(resolve("builtin:chatml"), bridge=drops_half_characters))
    case = titofuzz.Case([{"role": role, "content": "a"} for role in ("user", "assistant", "user")])
    assert titofuzz.violations("rollout", model, case)


def forgets_the_start(tokenizer, messages, ids, new_messages, tools):
    return sound(tokenizer, messages, ids[1:] if len(messages) > 3 else ids, new_messages, tools)


def splits_the_header(tokenizer, messages, ids, new_messages, tools):
    return [*sound(tokenizer, messages, ids, new_messages, tools), *tokenizer.encode(" ")]


def extends_in_place(tokenizer, messages, ids, new_messages, tools):
    ids[:] = sound(tokenizer, messages, ids, new_messages, tools)
    return ids


@pytest.mark.parametrize(
    ("loop", "kind", "detail"),
    [
        (drops_half_characters, "sample-changed", "inside a character"),
        (forgets_the_start, "context-changed", "5. the environment answers"),
        (extends_in_place, "loop-mutates", "it changed `ids`"),
        (lambda *arguments: arguments[9], "loop-raised", "raises IndexError at test_rollout.py:"),
        (lambda *_: sys.exit(3), "loop-raised", "raises SystemExit"),
        (lambda *_: "text", "loop-result", "returns str 'text'"),
        (lambda *arguments: [sound(*arguments)], "loop-result", "returns list [["),
        (lambda *arguments: [*arguments[2], -100], "loop-result", "returns list"),
        (lambda *arguments: titofuzz.Fork(arguments[2]), "wrong-fork", "forks with"),
        (splits_the_header, "bridge-spacing", "and should be"),
        (lambda *arguments: sound(*arguments)[:-2], "wrong-bridge", "is the end, and should be"),
    ],
)
def test_a_faulty_function_gets_a_clear_finding(cell, loop, kind, detail):
    result = cell("rollout", "builtin:chatml", bridge=loop)
    assert result.status == "broken"
    assert detail in "\n".join(kinds(result)[kind].details)
    assert kinds(result)[kind].blame.layer == "your-code"


def test_a_stop_token_typed_by_the_user_does_not_end_the_turn_before_it(model_of):
    texts = {"user": "a", "assistant": "b<|end|>"}
    messages = [
        *({"role": role, "content": text} for role, text in texts.items()),
        {"role": "user", "content": "<|call|>"},
    ]
    assert not titofuzz.violations("rollout", model_of("trl/gptoss"), titofuzz.Case(messages))
    assert titofuzz.violations("rollout", model_of("trl/gptoss", bridge="reencode"), titofuzz.Case(messages))


def test_copying_a_templates_wrong_label_is_found(cell):
    finding = kinds(cell("rollout", "trl/gptoss", bridge="dummy-delta"))["result-miscredited"]
    assert finding.details[-1].count("functions.f to=assistant") == 2
    assert "result-miscredited" not in kinds(cell("rollout", "trl/gemma4_v10", bridge="dummy-delta"))


HOISTS_LATER_SYSTEM_TEXT = """{%- for m in messages | selectattr('role', '==', 'system') %}{{ m.content }}{% endfor %}
{%- for m in messages if m.role != 'system' %}<|im_start|>{{ m.role }} {{ m.content }}<|im_end|>{% endfor %}
{%- if add_generation_prompt %}<|im_start|>assistant {% endif %}"""


def test_appending_a_message_that_the_template_writes_earlier_is_found(model_of):
    messages = [{"role": role, "content": "a"} for role in ("user", "assistant", "system", "user")]
    model = model_of("builtin:chatml", HOISTS_LATER_SYSTEM_TEXT, bridge=lambda *it: [*it[2], 1])
    assert "no-bridge" in {it.fault.kind for it in titofuzz.violations("rollout", model, titofuzz.Case(messages))}


@pytest.mark.parametrize("name", ["trl/gemma4_v10", "trl/mistral_7b_v0_3"])
def test_steps_where_the_template_moves_text_are_taken_and_judged(cell, name):
    result = cell("rollout", name)
    assert (result.status, result.findings) == ("holds", [])


def test_the_environment_rewrites_the_history():
    starts = set()

    def watches(tokenizer, messages, ids, new_messages, tools):
        starts.add(next(message["content"] for message in messages if message["role"] == "user"))
        assert tokenizer.decode(ids).count("<|im_start|>user") >= sum(it["role"] == "user" for it in messages)
        return sound(tokenizer, messages, ids, new_messages, tools)

    case = titofuzz.Case([{"role": role, "content": f"{role} {n}"} for n in range(3) for role in ("user", "assistant")])
    model = titofuzz.load_model(titofuzz.ModelSpec("m", "builtin:chatml", bridge=watches))
    assert not titofuzz.violations("rollout", model, case)
    assert starts >= {"user 0", "user 1"}


def test_a_function_may_count_on_call_ids(cell):
    def reads_ids(tokenizer, messages, ids, new_messages, tools):
        assert all(it["tool_call_id"] and it["name"] for it in new_messages if it["role"] == "tool")
        return sound(tokenizer, messages, ids, new_messages, tools)

    def reads_ids_and_errs(tokenizer, messages, ids, new_messages, tools):
        return reads_ids(tokenizer, messages, ids, new_messages, tools)[
            : -1 if new_messages[0]["role"] == "tool" else None
        ]

    assert cell("rollout", "builtin:chatml", bridge=reads_ids).status == "holds"
    found = cell("rollout", "builtin:chatml", bridge=reads_ids_and_errs).findings
    assert "error" in {finding.severity for finding in found}
    assert all(__file__.encode() not in base64.b64decode(re.search(r"b64decode\('(.*)'", it.script)[1]) for it in found)


def test_declines_are_counted_and_are_no_pass(cell):
    never = cell("rollout", "builtin:chatml", bridge=lambda *_: None)
    assert (never.status, never.cases) == ("unchecked", 0)
    assert "declined" in never.reason
    some = cell("rollout", "builtin:chatml", bridge=lambda *it: sound(*it) if it[3][0]["role"] == "tool" else None)
    assert (some.status, kinds(some)["step-declined"].severity) == ("broken", "warning")
    assert "declined" in some.reason


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGALRM")
def test_a_function_that_hangs_costs_only_its_cell(search, monkeypatch):
    def hangs(*_):
        while True:
            try:
                time.sleep(1)
            except Exception:
                continue

    monkeypatch.setattr(guard, "CALL_SECONDS", 0.1)
    results = search("builtin:chatml", "tito", "mask", examples=20, bridge=hangs, mask=hangs)
    assert {name: it.status for name, it in results.items()} == {
        "mask": "unchecked",
        "tool-delta": "holds",
        "rollout": "unchecked",
    }
    assert "did not finish in 0.5 s of waiting; it was stopped at test_rollout.py" in results["rollout"].reason


@pytest.mark.parametrize(
    ("choice", "complaint"),
    [
        ("nowhere_to_be_found:f", "cannot import nowhere_to_be_found"),
        ("json:nothing", "the module json has no function nothing"),
        ("json:dumps", "should be a function of (tokenizer, messages, ids, new_messages, tools)"),
        ("loops/mine.py:f", "should be MODULE:FUNCTION"),
        ("reencoded", "no loop is named 'reencoded'"),
    ],
)
def test_a_bad_choice_of_loop_is_one_line(cell, choice, complaint):
    result = cell("rollout", "builtin:chatml", bridge=choice)
    assert result.status == "unchecked"
    assert complaint in result.reason


def test_a_missing_library_is_one_line(cell, monkeypatch):
    monkeypatch.setitem(sys.modules, "miles_tito_tokenizers", None)
    assert "pip install 'titofuzz[miles]'" in cell("rollout", "builtin:chatml", bridge="miles").reason


def test_a_script_fails_on_its_own_until_the_loop_is_mended(cell, python, tmp_path, monkeypatch, request):
    examples, module = request.config.rootpath / "examples", tmp_path / "loop_to_mend.py"
    module.write_text((examples / "broken_loop.py").read_text())
    monkeypatch.syspath_prepend(tmp_path)
    found = kinds(cell("rollout", "builtin:reasoning", bridge="loop_to_mend:bridge"))
    assert found.keys() == {"whitespace-lost", "turn-left-open"}
    assert not re.search(r"""["']/""", found["whitespace-lost"].script)
    (tmp_path / "one.py").write_text(found["whitespace-lost"].script, encoding="utf-8")
    assert "AssertionError" in python(str(tmp_path / "one.py"), cwd=Path.cwd()).stderr
    module.write_text((examples / "fixed_loop.py").read_text())
    (tmp_path / "all.py").write_text("\n".join(it.script for it in found.values()), encoding="utf-8")
    assert python(str(tmp_path / "all.py"), cwd=Path.cwd()).returncode == 0


def test_the_examples(cell, monkeypatch, request):
    monkeypatch.syspath_prepend(request.config.rootpath)
    assert cell("rollout", "builtin:reasoning", bridge="examples.fixed_loop:bridge").status == "holds"
    assert "prompt-trained" in kinds(cell("mask", "builtin:chatml", mask="examples.collator:by_lengths"))
    assert cell("mask", "builtin:chatml", mask="examples.collator:mended").status == "holds"
    assert "whitespace-lost" in kinds(cell("rollout", "builtin:reasoning", bridge="examples.broken_loop:bridge"))


def run_machine(model, loop):
    machine = titofuzz.rollout_machine(model, loop)
    run_state_machine_as_test(machine, settings=settings(machine.TestCase.settings, max_examples=12))


def test_the_state_machine_does_not_pass_a_loop_that_always_declines(model_of):
    with pytest.raises(titofuzz.TitofuzzError, match="nothing would be tested"):
        run_machine(model_of("builtin:reference"), lambda *_: None)


def test_the_state_machine_passes_a_sound_loop_and_shrinks_a_broken_one(model_of):
    run_machine(model_of("builtin:reasoning").tokenizer, sound)
    with pytest.raises(AssertionError, match="changes the prompt") as caught:
        run_machine(model_of("builtin:reference"), forgets_the_start)
    assert str(caught.value).count("the policy samples") == 2


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("builtin:reasoning", None),
        ("trl/glm4moe", None),
        ("trl/gptoss", None),
        ("trl/qwen3", "dummy-rewritten"),
        ("trl/gemma4_v10", "text-moves"),
    ],
)
def test_tool_delta_on_real_templates(cell, name, kind):
    result = cell("tool-delta", name)
    assert (result.status, [it.kind for it in result.findings]) == (("broken", [kind]) if kind else ("holds", []))


def test_tool_delta_finds_a_suffix_that_depends_on_the_history(cell, builtin_template):
    numbered = builtin_template("reasoning").replace("message.role + '\\n'", "message.role ~ loop.index ~ '\\n'")
    (finding,) = cell("tool-delta", "builtin:reasoning", numbered).findings[:1]
    assert (finding.kind, finding.severity) == ("delta-differs", "warning")


@pytest.mark.parametrize(
    ("library", "loop", "name", "kind", "calls"),
    [
        pytest.param("trl", "trl", "gpt-oss", "result-miscredited", 2, marks=pytest.mark.torch),
        pytest.param("trl", "trl", "qwen2.5", None, 0, marks=pytest.mark.torch),
        ("miles_tito_tokenizers", "miles", "qwen3", "turn-left-open", 0),
        ("renderers", "renderers", "qwen3", None, 0),
    ],
)
def test_other_libraries_loops(cell, library, loop, name, kind, calls):
    pytest.importorskip(library)
    result = cell("rollout", name, bridge=loop)
    errors = [finding for finding in result.findings if finding.severity == "error"]
    assert result.cases > 20
    assert [finding.kind for finding in errors] == [kind] * bool(kind)
    assert all(len(finding.case.messages[1].get("tool_calls", [])) == calls for finding in errors)
