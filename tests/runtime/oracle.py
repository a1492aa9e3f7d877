"""Judges the helpers by plain `apply_chat_template` alone. It imports nothing from titofuzz.

Every value in its conversations is a word of its own, so a word in the ids says which field it came from.
"""

import re
from itertools import count, groupby

WORD = re.compile(r"[Ww]ord\d{4}")
SHAPES = (
    *("ua", "sua", "uaua", "suauaua", "ur", "urur", "uaur", "ui", "uiui", "uaUa"),
    *("uc", "uct", "ucta", "suctcta", "uCtr", "uCtCtrua", "uxta", "uptta", "uPttr", "uaucta", "uctauctctctctctcta"),
)
"""s system, u user, a reply, r one with reasoning, i with inline reasoning, c call, C one with reasoning, x one beside
text, p and P two calls, t result, U a user's text in two lines."""


def conversation(shape, random):
    """The messages and the tool list."""
    numbers, messages, awaited = count(random.randrange(1000, 8000)), [], []

    def text():
        word = f"word{next(numbers)}"
        return random.choice(["{}", "Say {}.", "{} is <b>5</b> [ok]", "é {} 漢", "A {}\nnext line"]).format(word)

    def call(name):
        arguments = {"query": f"word{next(numbers)}", "limit": random.randrange(9)}
        return {"id": f"call{next(numbers):05}", "type": "function", "function": {"name": name, "arguments": arguments}}

    for letter in shape:
        message = {"role": {"s": "system", "u": "user", "U": "user", "t": "tool"}.get(letter, "assistant")}
        message["content"] = "" if letter in "cCpP" else text() + f"\n\n{text()}" * (letter == "U")
        if letter in "rCP":
            message["reasoning_content"] = text()
        if letter == "i":
            message["content"] = f"<think>\n{text()}\n</think>\n\n{message['content']}"
        if letter in "cCxpP":
            message["tool_calls"] = [call(name) for name in ("lookup", "fetch")[: 1 + (letter in "pP")]]
            awaited = list(message["tool_calls"])
        if letter == "t":
            answered = awaited.pop(0)
            message |= {"tool_call_id": answered["id"], "name": answered["function"]["name"]}
        messages.append(message)
    fields = {"query": {"type": "string", "description": "Text."}, "limit": {"type": "integer", "description": "Most."}}
    parameters = {"type": "object", "properties": fields, "required": ["query"]}
    tools = [
        {"type": "function", "function": {"name": name, "description": "Finds.", "parameters": parameters}}
        for name in ("lookup", "fetch")
    ]
    return messages, tools if set(shape) & set("cCxpP") else None


def runs_of(mask):
    places = groupby(range(len(mask)), key=mask.__getitem__)
    return [(run[0], run[-1] + 1) for run in (list(it) for bit, it in places if bit)]


def words_of(value):
    return WORD.findall(repr(value))


class Oracle:
    """Each method gives what is wrong with a result, or None."""

    def __init__(self, tokenizer, stop_ids, messages, tools, variables):
        self.tokenizer, self.stop_ids, self.messages = tokenizer, set(stop_ids), messages
        self.options = {"tools": tools, **variables}
        self.replies = [at for at, message in enumerate(messages) if at and message["role"] == "assistant"]

    def ids(self, messages, prompt=True):
        """None if the template rejects them."""
        try:
            return self.tokenizer.apply_chat_template(
                messages, add_generation_prompt=prompt, return_dict=False, **self.options
            )
        except Exception:
            return None

    def text(self, ids):
        return self.tokenizer.decode(ids, clean_up_tokenization_spaces=False)

    def mask_fault(self, ids, mask, replies):
        runs = runs_of(mask)
        if len(ids) != len(mask) or len(runs) != len(replies):
            return f"{len(runs)} trained runs for {len(replies)} replies"
        faults = (
            self.run_fault(at, ids[:start], ids[start:end]) for at, (start, end) in zip(replies, runs, strict=True)
        )
        return next(filter(None, faults), None)

    def run_fault(self, at, context, run):
        reply, text = self.messages[at], self.text(run)
        if context != self.ids(self.messages[:at]):
            return f"reply {at} does not follow its generation prompt"
        if set(WORD.findall(text)) != set(words_of(reply)):
            return f"reply {at} is trained as {text!r}"
        if any(call["function"]["name"] not in text for call in reply.get("tool_calls", ())):
            return f"reply {at} is trained without a function's name"
        if not run or run[-1] not in self.stop_ids or self.stop_ids & set(run[:-1]):
            return f"reply {at} does not end on its first stop id: {text!r}"
        is_open = self.text(context[-32:]).rstrip().endswith("<think>")
        if is_open + text.count("<think>") != text.count("</think>"):
            return f"reply {at} does not close the reasoning block once: {text!r}"
        return None

    def fits_one_sequence(self):
        """Whether every earlier reply stands, whole and after its own prompt, in the prompt of the last."""
        last = self.ids(self.messages[: self.replies[-1]])
        for at in self.replies[:-1]:
            start = len(self.ids(self.messages[:at]))
            end = next((place + 1 for place in range(start, len(last)) if last[place] in self.stop_ids), start)
            if self.run_fault(at, last[:start], last[start:end]):
                return False
        return True

    def sampled(self, at):
        """The prompt, a token of the reply, and the stop id that the template has after the reply's last word."""
        answered = next((end for end in self.replies if end > at), len(self.messages))
        for ids in self.ids(self.messages[: at + 1], False), self.ids(self.messages[:answered]):
            for place in (place for place, id in enumerate(ids or ()) if id in self.stop_ids):
                before = set(WORD.findall(self.text(ids[:place])))
                if before & set(words_of(self.messages[at])) and not before & set(words_of(self.messages[at + 1 :])):
                    prompt = self.ids(self.messages[:at])
                    return prompt and [*prompt, *self.tokenizer.encode("x", add_special_tokens=False), ids[place]]
        return None

    def bridge_fault(self, at, end, so_far, result):
        """The added ids must end the template's own prompt for the turn, or for a plainer one with the same calls."""
        if result[: len(so_far)] != so_far:
            return "the sampled ids are changed"
        added, reply, answers = result[len(so_far) :], self.messages[at], self.messages[at + 1 : end]
        text, calls = self.text(added), reply.get("tool_calls", [])
        if set(words_of(reply)) & set(WORD.findall(text)):
            return f"part of the reply is appended again: {text!r}"
        if not set(words_of(answers)) & set(WORD.findall(text)):
            return f"no answer is appended: {text!r}"
        names = [call["function"]["name"] for call in calls]
        if len(names) > 1 and (names[0] in text) != (names[1] in text):
            return f"a result has another call's name: {text!r}"
        for turn in reply, reply | {"content": ""}, reply | {"content": "x"}, reply | {"tool_calls": calls[:1]}:
            whole = self.ids([*self.messages[:at], turn, *answers]) or []
            if self._starts_after_turn(whole, added, so_far[-1]):
                return None
        # Where the template knows one call alone, each result has to be written as if its call were the only one.
        alone = [
            self.text(
                self.ids([*self.messages[:at], reply | {"tool_calls": [call]}, answer], answer is answers[-1]) or []
            )
            for call, answer in zip(calls, answers, strict=False)
        ]
        if len(calls) > 1 and text == "".join(it.rpartition(self.text(so_far[-1:]))[2] for it in alone):
            return None
        return f"the template does not append {text!r}"

    def _starts_after_turn(self, whole, added, stop):
        if len(whole) <= len(added) or whole[-len(added) :] != added:
            return False
        before = whole[: -len(added)]
        since_word = WORD.split(self.text(before))[-1]
        is_rewritten = self.text([stop]) not in since_word and before[-1] in self.tokenizer.added_tokens_decoder
        return (is_rewritten and added[0] != stop) or (before[-1] == stop and since_word.count(self.text([stop])) == 1)
