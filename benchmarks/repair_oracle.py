"""Judges a repaired template against its original. It uses transformers alone, and nothing of titofuzz.

Every character is a token here, so the masks that transformers returns are the spans of the tags.
"""

import random
import re
from dataclasses import dataclass, field
from itertools import takewhile

from tokenizers import Regex, Tokenizer, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast

MARKER = re.compile(r"<[^<>\s]{1,40}>|<\|[^\s<>]+\|>|\[/?[A-Z_|][^\[\]\s]{1,30}\]|\[e~\[|\]~!?b[\[\]]|◁/?\w+▷")
WORD = re.compile(r"[UARTSV]\d{5}x")
"""A user's, assistant's, reasoning, tool's or system text, or an argument's value."""
SWITCHES = [{}, {}, {"enable_thinking": False}, {"enable_thinking": True}, {"thinking": True}]
SHAPES = ["ua", "sua", "uaua", "suauaua", "ucta", "suctcta", "uCtta", "uaucta", "uctaua", "uc"]
"""System, user, assistant, a call, two calls, a tool result."""
SCHEMA = {"type": "object", "properties": {"city": {"type": "string", "description": "Where"}}, "required": ["city"]}
TOOLS = [{"type": "function", "function": {"name": "look", "description": "Looks", "parameters": SCHEMA}}]


def character_tokenizer():
    backend = Tokenizer(models.WordLevel({"<unk>": 0}, unk_token="<unk>"))
    backend.pre_tokenizer = pre_tokenizers.Split(Regex(r"[\s\S]"), "isolated")
    return PreTrainedTokenizerFast(tokenizer_object=backend)


TOKENIZER = character_tokenizer()


class Template:
    def __init__(self, source):
        self.source = source
        names = {"bos_token", "eos_token", *re.findall(r"\b(?!add_|use_)[a-z_]+_token\b", source)}
        self.tokens = {name: f"<{name}>" for name in names}

    def apply(self, messages, options, **more):
        return TOKENIZER.apply_chat_template(messages, chat_template=self.source, **self.tokens | options | more)

    def text(self, messages, options, prompt=False):
        """None if it raises."""
        try:
            return self.apply(messages, options, tokenize=False, add_generation_prompt=prompt)
        except Exception:
            return None

    def mask(self, messages, options):
        return self.apply(messages, options, return_dict=True, return_assistant_tokens_mask=True)["assistant_masks"]


def conversation(shape, draw, in_parts, as_json):
    def word(kind):
        return f"{kind}{draw.randrange(100_000):05}x"

    def content(text):
        return [{"type": "text", "text": text}][: bool(text)] if in_parts else text

    messages, waiting, reasons, chats = [], [], draw.random() < 0.5, draw.random() < 0.5
    for step in shape:
        if step == "t":
            messages.append(
                {"role": "tool", "name": "look", "tool_call_id": waiting.pop(0), "content": content(word("T"))}
            )
        elif step in "su":
            messages.append({"role": {"s": "system", "u": "user"}[step], "content": content(word(step.upper()))})
        else:
            reply = {"role": "assistant", "content": content(word("A") if step == "a" or chats else "")}
            if step != "a":
                waiting = [f"id{draw.randrange(10**7):07}" for _ in range(1 + (step == "C"))]
                arguments = (f'{{"city": "{word("V")}"}}' if as_json else {"city": word("V")} for _ in waiting)
                functions = ({"name": "look", "arguments": it} for it in arguments)
                reply["tool_calls"] = [{"id": id, "type": "function", "function": next(functions)} for id in waiting]
            messages.append(reply | ({"reasoning_content": word("R")} if reasons else {}))
    return messages


def shows_all(text, messages):
    """Reasoning may be left out on purpose. Anything else that is missing, or printed by Python, is a fault."""
    words = (it for it in WORD.findall(repr(messages)) if it[0] != "R")
    return text is not None and all(it in text for it in words) and "'type': 'text'" not in text


def native_form(template):
    """Whether the template wants content in parts, and arguments as a JSON string. None if it holds no chat."""

    def takes(shape, in_parts, as_json):
        messages = conversation(shape, random.Random(1), in_parts, as_json)
        messages = [it | {"content": [] if in_parts else ""} if "tool_calls" in it else it for it in messages]
        return shows_all(template.text(messages, {"tools": TOOLS} if "c" in shape else {}), messages)

    in_parts = next((it for it in (False, True) if takes("uaua", it, False)), None)
    if in_parts is None:
        return None
    # A template that asks for a verdict on a conversation writes sentences after its last message.
    ending = WORD.split(template.text(conversation("ua", random.Random(1), in_parts, False), {}) or "")[-1]
    if len(re.findall(r"\w+", MARKER.sub(" ", ending))) > 8:
        return None
    return in_parts, not takes("uct", in_parts, False) and takes("uct", in_parts, True)


@dataclass
class Judgement:
    masks: list[str] = field(default_factory=list)
    prefix: list[str] = field(default_factory=list)
    prompts: list[str] = field(default_factory=list)
    """Each list holds what is wrong."""
    turns: int = 0
    sound_prompts: int = 0


def conversations(original, seed, rounds):
    draw, form = random.Random(seed), native_form(original)
    for shape in SHAPES * rounds if form else ():
        tools = {"tools": TOOLS} if "c" in shape.lower() else {}
        yield conversation(shape, draw, *form), draw.choice(SWITCHES) | tools


def judge(old_source, new_source, seed, rounds=3):
    """None if the original holds no chat."""
    old, new, found = Template(old_source), Template(new_source), Judgement()
    cases = list(conversations(old, seed, rounds))
    for messages, options in cases:
        rounds = list(tool_rounds(messages))
        for end, message in enumerate(messages, 1):
            history, asks = messages[:end], message["role"] != "assistant"
            before = old.text(history, options, asks)
            kept = all(keeps_prefix(old, *it, options) for it in rounds if len(it[0]) <= end)
            if shows_all(before, history) and kept:
                found.sound_prompts += 1
                if new.text(history, options, asks) != before:
                    found.prompts.append(f"{[it['role'] for it in history]} {options.keys()}")
        for closed, answered in rounds:
            if shows_all(old.text(answered, options, True), answered) and not keeps_prefix(
                new, closed, answered, options
            ):
                found.prefix.append(repr(new.text(answered, options, True))[-300:])
        if shows_all(old.text(messages, options), messages):
            found.turns += sum(it["role"] == "assistant" for it in messages)
            found.masks += mask_faults(new, messages, options)
    return found if cases else None


def tool_rounds(messages):
    for at, message in enumerate(messages):
        if calls := message.get("tool_calls"):
            results = [{"role": "tool", "name": "look", "tool_call_id": it["id"], "content": "T00000x"} for it in calls]
            yield messages[: at + 1], messages[: at + 1 + len(calls)] if messages[at + 1 :] else [*messages, *results]


def keeps_prefix(template, closed, answered, options):
    before, after = template.text(closed, options), template.text(answered, options, True)
    return before is not None and after is not None and after.startswith(before)


def mask_faults(template, messages, options):
    text = template.text(messages, options)
    if text is None:
        yield "it no longer renders"
        return
    mask = "".join(map(str, template.mask(messages, options)))
    spans = [it.span() for it in re.finditer("1+", mask)]
    replies = [at for at, it in enumerate(messages) if it["role"] == "assistant"]
    if len(spans) != len(replies):
        yield f"{len(spans)} spans for {len(replies)} replies: {shown(text, spans)[-400:]!r}"
        return
    for at, (start, end) in zip(replies, spans, strict=True):
        own = [it for it in WORD.findall(repr(messages[at])) if it in text]
        prompt, closed = template.text(messages[:at], options, True), template.text(messages[: at + 1], options)
        if set(WORD.findall(text[start:end])) != set(own):
            fault = "the span holds other texts than the reply's"
        else:
            fault = start_fault(prompt, text[:start], text[start:end]) or end_fault(closed, text[start:end], text[end:])
        if fault:
            excerpt = shown(text, [(start, end)])[max(0, start - 70) : end + 50]
            yield f"{fault}: {excerpt!r} after {(prompt or '')[-50:]!r}"


def start_fault(prompt, before, reply):
    """The span starts where the generation prompt ends. Where the turn parts from the prompt, it starts there."""
    if prompt is None:
        return None
    last = WORD.findall(before)[-1]
    asked, untrained = prompt.rpartition(last)[2], before.rpartition(last)[2]
    if (untrained + reply).startswith(asked):
        return None if untrained == asked else "the span does not start where the prompt ends"

    def bare(text):
        return re.sub(r"\s|</?\w*think\w*>|<\|channel>thought|<channel\|>", "", text)

    # A switch may be written after the latest user's text alone. The header comes after the marker that ends that.
    if (closing := MARKER.search(asked)) and closing.start() and closing[0] in untrained:
        asked, untrained = asked[closing.start() :], untrained[untrained.index(closing[0]) :]
    # The two disagree. Then the header is the prompt's, and all that is not reasoning markup or header is the reply's.
    pairs = zip(bare(asked), bare(untrained + reply), strict=False)
    shared = "".join(a for a, _ in takewhile(lambda it: it[0] == it[1], pairs))
    slack = len(shared) - max(shared.rfind("<"), 0) if shared.count("<") > shared.count(">") else 0
    is_right = len(shared) - slack <= len(bare(untrained)) <= len(shared)
    return None if is_right else "the span does not start where the turn parts from its prompt"


def end_fault(closed, reply, after):
    """The span ends on the marker that ends the turn, with no whitespace after it."""
    last = WORD.findall(reply)[-1]
    trained, tail = reply.rpartition(last)[2], (closed or "").rpartition(last)[2]
    markers = MARKER.findall(tail)
    if not markers:  # The turn has no end of its own, and the next message's header may serve.
        return None if MARKER.sub("", trained).strip() == tail.strip() else "the span does not end with the turn"
    if not any(it.end() == len(trained) for it in MARKER.finditer(trained)):
        return None if trained == tail and tail.strip()[-1] not in ">]" else "the span does not end on a marker"
    rest = tail.removeprefix(trained) if tail.startswith(trained) else ""
    # What is left of the finished turn may be an EOS that history lacks, or the header of the next reply.
    if (left := MARKER.match(rest.lstrip())) and not re.search("start|assistant|eos|endoftext", left[0], re.IGNORECASE):
        return "the span ends before the turn's last marker"
    extra = MARKER.findall(trained)[len(markers) :]
    return "the span runs into the next message" if len(extra) > (last[0] == "V") else None


def shown(text, spans):
    for start, end in reversed(spans):
        text = f"{text[:start]}⟦{text[start:end]}⟧{text[end:]}"
    return text


def mask_differences(old_source, ours, theirs, seed):
    """For a template that someone else has patched: the text that only their tags cover, and that only ours do."""
    ours, theirs, found = Template(ours), Template(theirs), set()
    for messages, options in conversations(Template(old_source), seed, rounds=1):
        text = ours.text(messages, options)
        if text is None or text != theirs.text(messages, options):
            found.add(("renders differ", ""))
            continue
        pairs = "".join(
            str(a + 2 * b) for a, b in zip(ours.mask(messages, options), theirs.mask(messages, options), strict=True)
        )
        for run in re.finditer("1+|2+", pairs):
            found.add(("only ours" if run[0][0] == "1" else "only theirs", WORD.sub("…", text[slice(*run.span())])))
    return found
