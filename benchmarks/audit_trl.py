"""Compares our ids and labels with those of a real `SFTTrainer`. Each difference has to be a finding.

    python benchmarks/audit_trl.py [--data FOLDER] [--rows N] [--models NAME ...]

It needs TRL and torch. Our side is `titofuzz.show` on the row as `datasets` loads it. The findings are those of
`titofuzz.audit` on the trainer's prepared dataset. A token that `show` gives no verdict on counts as untrained.
"""

import random
import tempfile
from collections import Counter

import datasets
from common import parser_for, write_figures
from transformers import AutoTokenizer, LlamaConfig, LlamaForCausalLM
from trl import SFTConfig, SFTTrainer

import titofuzz
from titofuzz.audit.objects import model_of

_WORDS = [
    "the",
    "a",
    "of",
    "river",
    "stone",
    "42",
    "3.5",
    "naïve",
    "東京",
    "🙂",
    "don't",
    "x=1;",
    "(so)",
    "{k}",
    "Yes",
    "No",
    "why",
    "quickly",
    "\n",
    "\n\n",
]


class Rows:
    def __init__(self, model, seed):
        self.random, self.dialect = random.Random(seed), model.dialect

    def text(self):
        words = " ".join(self.random.choices(_WORDS, k=self.random.randint(1, 12))).strip() or "a"
        return self.random.choice(["{}"] * 12 + [" {}", "{} ", "\n{}", "{}\n"]).format(words)

    def reply(self, **fields):
        thinks = self.dialect.reasoning.usable and self.random.random() < 0.3
        return {"role": "assistant", "content": self.text(), **fields} | (
            {"reasoning_content": self.text()} if thinks else {}
        )

    def conversation(self):
        draw, tools = self.random, {}
        messages = [{"role": "system", "content": self.text()}] * (draw.random() < 0.3)
        for number in range(draw.choice([1, 1, 2, 3])):
            messages.append({"role": "user", "content": self.text()})
            if self.dialect.calls.usable and draw.random() < 0.3:
                name, key = draw.choice([("find", "place"), ("count", "upto"), ("ask", "whom")])
                schema = {"type": "object", "properties": {key: {"type": "string", "description": key}}}
                tools[name] = {
                    "type": "function",
                    "function": {"name": name, "description": name, "parameters": schema},
                }
                call = {
                    "id": f"call{number:05}",
                    "type": "function",
                    "function": {"name": name, "arguments": {key: self.text()}},
                }
                messages.append(self.reply(content="", tool_calls=[call]))
                messages.append({"role": "tool", "content": self.text(), "tool_call_id": call["id"], "name": name})
            messages.append(self.reply())
        return self.dialect.express(titofuzz.Case(messages)).messages, list(tools.values())

    def messages(self):
        messages, tools = self.conversation()
        return {"messages": messages, "tools": tools}

    def completion(self):
        messages, tools = self.conversation()
        return {"prompt": messages[:-1], "completion": messages[-1:], "tools": tools}

    def plain(self):
        return {"prompt": self.text(), "completion": self.text()}


def prepared(folder, dataset, **options):
    tokenizer = AutoTokenizer.from_pretrained(folder)
    sizes = dict.fromkeys(("hidden_size", "intermediate_size"), 2) | {"num_hidden_layers": 1, "num_attention_heads": 1}
    network = LlamaForCausalLM(LlamaConfig(vocab_size=len(tokenizer), **sizes))
    with tempfile.TemporaryDirectory() as output:
        config = SFTConfig(output, use_cpu=True, bf16=False, report_to=[], max_length=None, **options)
        return SFTTrainer(network, config, train_dataset=dataset, processing_class=tokenizer).train_dataset


def ours(model, row):
    try:
        (sequence,) = titofuzz.show(model, row).sequences
    except titofuzz.TitofuzzError:
        return None
    return [it.id for it in sequence.tokens], [it.id if it.mask else -100 for it in sequence.tokens]


def compare(folder, count):
    model, outcome, causes = model_of(AutoTokenizer.from_pretrained(folder)), Counter(), Counter()
    rows = Rows(model, folder.name)
    parts = [
        (rows.messages, 0.4, "use_json", {"assistant_only_loss": True}),
        (rows.messages, 0.2, None, {"assistant_only_loss": True}),
        (rows.completion, 0.3, "use_json", {}),
        (rows.plain, 0.1, None, {}),
    ]
    for make, share, mixed, options in parts:
        dataset = datasets.Dataset.from_list([make() for _ in range(round(count * share))], on_mixed_types=mixed)
        try:
            theirs = prepared(folder, dataset, **options)
        except Exception as error:
            outcome[f"TRL raises {type(error).__name__}: {str(error)[:60]}"] += len(dataset)
            continue
        found = [it for _, it in titofuzz.audit(model, theirs).findings()]
        for number, (row, their) in enumerate(zip(dataset, theirs, strict=True), 1):
            own = [it for it in found if number in it.rows]
            kinds = {it.kind for it in own if it.severity != "note"}
            if ours(model, row) == (their["input_ids"], their["labels"]):
                outcome["equal"] += 1
            else:
                evidence = "a warning or error" if kinds else "a note" if own else "NO FINDING"
                outcome[f"differ, with {evidence}"] += 1
                causes.update(kinds)
    return dict(outcome) | {"findings on the rows that differ": dict(causes)}


def main():
    parser = parser_for(__doc__)
    parser.add_argument("--rows", type=int, default=1000)
    parser.add_argument("--models", nargs="+")
    options = parser.parse_args()
    datasets.disable_progress_bars()
    folders = [it for it in sorted((options.data / "zoo").iterdir()) if it.name in (options.models or [it.name])]
    write_figures("audit_trl", {folder.name: compare(folder, options.rows) for folder in folders})


if __name__ == "__main__":
    main()
