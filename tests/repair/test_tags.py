"""Generation tags, judged through the masks that transformers gives."""

import pytest

from titofuzz.repair.source import Source

PROMPT = "{% if add_generation_prompt %}{{ '<|s|>assistant\\n' }}{% endif %}"
LAYOUTS = {
    "one output for every role": (
        "{% for m in messages %}{{ '<|s|>' + m['role'] + '\\n' + m['content'] + '<|e|>\\n' }}{% endfor %}" + PROMPT
    ),
    "data with significant whitespace": (
        "{% for m in messages %}\n<|s|>{{ m.role }}\n  {{ m.content }}<|e|>\n\n{% endfor %}\n"
        "{% if add_generation_prompt %}\n<|s|>assistant\n{% endif %}"
    ),
    "a macro writes the turn": (
        "{% macro turn(role, text) %}<|s|>{{ role }}\n{{ text }}<|e|>\n{% endmacro %}"
        "{% for m in messages %}{{ turn(m.role, m.content) }}{% endfor %}" + PROMPT
    ),
    "a variable is set within the reply": """{%- for m in messages %}
    {{- '<|s|>' + m.role + '\\n' }}
    {%- if m.role == 'assistant' %}
        {{- m.content }}
        {%- set gap = '\\n' %}
        {{- '<|e|>' }}
        {{- gap }}
        {%- continue %}
    {%- endif %}
    {{- m.content + '<|e|>\\n' }}
{%- endfor %}"""
    + PROMPT,
    "the next header is the stop": (
        "{% for m in messages %}{% if m.role == 'assistant' %}<|assistant|>{% elif m.role == 'user' %}<|user|>"
        "{% else %}<|system|>{% endif %}{{ m.content }}{% endfor %}"
        "{% if add_generation_prompt %}<|assistant|>{% endif %}"
    ),
    "the next turn writes the stop": (
        "{% for m in messages %}{% if not loop.first %}<|e|>{% endif %}{{ '<|s|>' + m.role + '\\n' + m.content }}"
        "{% endfor %}<|e|>" + PROMPT
    ),
    "the tags take in the header": (
        "{% for m in messages %}{% if m.role == 'assistant' %}{% generation %}<|s|>assistant\n{{ m.content }}<|e|>\n"
        "{% endgeneration %}{% else %}<|s|>{{ m.role }}\n{{ m.content }}<|e|>\n{% endif %}{% endfor %}" + PROMPT
    ),
    "the tags are in a macro": (
        "{% macro said(m) %}{% generation %}{{ m.content }}<|e|>{% endgeneration %}{% endmacro %}"
        "{% for m in messages %}"
        "{{ '<|s|>' + m.role + '\\n' + (said(m) if m.role == 'assistant' else m.content + '<|e|>') }}"
        "{% endfor %}" + PROMPT
    ),
    "a switch prefills the reasoning": "builtin:reasoning",
}


@pytest.mark.parametrize("source", LAYOUTS.values(), ids=LAYOUTS)
def test_tags_cover_the_reply_and_its_stop(source, drafted, oracle):
    draft = drafted(source, only="generation-tags")
    old = draft.original.tokenizer.chat_template
    assert oracle.judge(old, old, seed=0, rounds=1).masks
    found = oracle.judge(old, draft.text, seed=0, rounds=1)
    assert found.turns and found.sound_prompts
    assert (found.masks, found.prompts) == ([], [])
    assert len(draft.text) - len(old) < 600
    assert not drafted(draft.text, only="generation-tags").applied


def test_header_prefill_and_newline_stay_outside(drafted, oracle):
    template = oracle.Template(drafted("builtin:reasoning", only="generation-tags").text)
    messages = [{"role": "user", "content": "q"}, {"role": "assistant", "content": "a"}]

    def trained(**options):
        return "".join(
            c for c, on in zip(template.text(messages, options), template.mask(messages, options), strict=True) if on
        )

    assert trained() == "</think>a<|im_end|>"
    assert trained(enable_thinking=False) == "a<|im_end|>"


def test_comments_and_other_lines_are_kept(drafted, builtin_template):
    old, new = builtin_template("reasoning").split("\n"), drafted("builtin:reasoning").text.split("\n")
    assert new[0] == old[0] and old[0].startswith("{#")
    assert len([line for line in old if line not in new]) <= 4


def test_a_template_that_writes_everything_at_once_is_given_up(drafted):
    source = (
        "{% set ns = namespace(text='') %}{% for m in messages %}"
        "{% set ns.text = ns.text + '<|s|>' + m.role + '\\n' + m.content + '<|e|>' %}{% endfor %}{{ ns.text }}" + PROMPT
    )
    draft = drafted(source, only="generation-tags")
    assert not draft.applied and "no place was found" in draft.given_up["generation-tags"]


def test_every_node_is_found_where_it_is_written():
    source = Source("a{#- c -#} {%- if not (x.y or z['k']) -%}\r\n{{ 'p' + q | trim ~ r }}{% endif %}")
    (condition,) = source.tree.body[1:]
    assert source.code(condition.test) == "not (x.y or z['k'])"
    assert source.code(condition.test.node.right) == "z['k']"
    assert source.code(condition.body[0].nodes[0].right) == "q | trim ~ r"
    assert source.code(condition).endswith("{% endif %}")
