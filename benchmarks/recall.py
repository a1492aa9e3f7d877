"""Recall on publicly reported bugs: does search find each cause from the template alone?

A report's own input is used only to name its cause, as the findings that it has. The search never sees it.
"""

import json
import shutil
import tempfile
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from common import parser_for, write_figures

import titofuzz
from titofuzz.data.finding import SEVERITIES
from titofuzz.data.spec import Settings
from titofuzz.engine.run import Run
from titofuzz.models.sources import resolve

# The findings that count as each kind of report, by the start of their ids.
CAUSES = {
    "prefix_break": ("tool-prefix/", "turn-prefix/"),
    "thinking_collapse": ("turn-prefix/", "lossless/old-reasoning"),
    "refusal": ("renders/",),
    "call_ids": ("renders/request-refused", "requests/results-by-position"),
    "switches": ("renders/request-refused", "requests/switch-"),
    "continue_final_message": ("requests/switch-overridden",),
    "documents": ("requests/documents-",),
    "generation_prompt_mismatch": ("prompt-prefix/", "turn-prefix/open-header"),
    "stop_token_mismatch": ("turn-prefix/stop-rewritten", "stop-token/", "tokenizer-config/generation-config-stop"),
    "token_seam": ("prompt-prefix/rare-seam", "prompt-prefix/token-seam"),
    "arguments_string_vs_dict": ("renders/", "well-formed/double-encoded"),
    "argument_serialization": ("well-formed/python-repr", "well-formed/html-escaped", "lossless/type-collision"),
    "tool_schema": ("deterministic/key-order", "well-formed/", "renders/", "lossless/schema-structure"),
    "dropped_tool_data": ("lossless/vanishes", "lossless/no-room-for-text"),
    "parallel_calls": ("lossless/vanishes", "renders/"),
    "dropped_message": ("lossless/vanishes",),
    "content_shape": ("renders/", "lossless/vanishes", "well-formed/python-repr"),
    "whitespace_trim": ("lossless/trimmed",),
    "stop_not_trained": ("stop-token/", "tokenizer-config/pad-is-stop"),
    "assistant_mask": ("mask/",),
    "decode_round_trip": ("text-roundtrip/", "tokenizer-config/markup-skipped"),
    "date_dependence": ("deterministic/clock", "deterministic/fixed-date"),
}
MODEL_KEYS = {"template", "template_source", "vocab", "setup"}
OPTIONS = ("add_generation_prompt", "continue_final_message")


def spec_of(report, data, name, scratch):
    if report["template"]:
        template = data / "templates" / report["template"]
    else:
        (template := scratch / f"{name}.jinja").write_text(report["template_source"], encoding="utf-8")
    if not report["vocab"]:
        return replace(resolve(str(template)), name=name)
    folder = data / "zoo" / report["vocab"]
    if report["setup"]:
        folder = altered(shutil.copytree(folder, scratch / name), report["setup"])
    return replace(resolve(str(folder)), name=name, template=str(template))


def altered(folder, setup):
    def edit(name, change):
        path = folder / f"{name}.json"
        path.write_text(json.dumps(change(json.loads(path.read_text(encoding="utf-8")))), encoding="utf-8")

    def flagged(token):
        return token | {"special": True} if token["content"] in setup.get("special", ()) else token

    edit("generation_config", lambda it: it | setup.get("generation_config", {}))
    edit("tokenizer", lambda it: it | {"added_tokens": list(map(flagged, it["added_tokens"]))})
    edit("tokenizer_config", lambda it: {key: value for key, value in it.items() if key != "added_tokens_decoder"})
    return folder


def inputs_of(report):
    """The reported conversation. If it ends in a reply, also with a next turn, which prefix faults need to show."""
    variables = {key: it for key, it in report["kwargs"].items() if key not in OPTIONS}
    case = titofuzz.Case(report["messages"], report["tools"], variables)
    ends_in_reply = case.messages[-1]["role"] == "assistant" and not case.messages[-1].get("tool_calls")
    return [case, *[case.with_messages([*case.messages, {"role": "user", "content": "And?"}])] * ends_in_reply]


def causes_by_model(run):
    """Role and field are left out of a wire finding's identity, as they are when findings are merged."""
    causes = defaultdict(dict)
    for result, finding in run.finish().findings():
        parts = finding.id.split("/")
        causes[result.model][
            "/".join([*parts[:2], parts[-1]] if finding.tier == "wire" and len(parts) > 2 else parts)
        ] = finding
    return causes


def main():
    parser = parser_for(__doc__)
    parser.add_argument("cases", type=Path, help="a JSONL file of reported bugs")
    arguments = parser.parse_args()
    reports = [json.loads(line) for line in arguments.cases.read_text(encoding="utf-8").splitlines() if line.strip()]
    in_reach = ("template", "tokenizer", "config")
    rows, reports = len(reports), [it for it in reports if it["blame"].startswith(in_reach) and not it["transformers"]]
    controls = {it["id"]: it | it["control"] for it in reports if it["control"] and "transformers" not in it["control"]}
    subjects = {it["id"]: it for it in reports} | {f"{name} control": it for name, it in controls.items()}
    with tempfile.TemporaryDirectory() as scratch:
        specs = [spec_of(it, arguments.data, name, Path(scratch)) for name, it in subjects.items()]
        inputs = {name: inputs_of(it) for name, it in subjects.items()}
        own = causes_by_model(Run(specs, Settings(), inputs, search=False))
        # A control that changes only the input keeps the faulty model, so only that input is judged.
        other_models = {f"{it['id']} control" for it in reports if (it["control"] or {}).keys() & MODEL_KEYS}
        wanted = other_models | {it["id"] for it in reports}
        searched = causes_by_model(Run([it for it in specs if it.name in wanted], Settings()))

    figures = defaultdict(lambda: {"reports": 0, "found": 0, "missed": [], "controls": 0, "controls raising it": []})
    for report in reports:
        name, tally = report["id"], figures[report["verdict"]]
        found = [it for it in own[name] if it.startswith(CAUSES.get(report["kind"], ())) and it in searched[name]]
        # Where the input has several such findings, the report is about the gravest. A bug needs more than a note.
        gravest = max((own[name][it].severity for it in found), key=SEVERITIES.index, default="note")
        found = [
            it for it in found if own[name][it].severity == gravest and (gravest, report["verdict"]) != ("note", "bug")
        ]
        tally["reports"] += 1
        tally["found"] += bool(found)
        tally["missed"] += [name] * (not found)
        if name in controls and found:
            judged = searched if f"{name} control" in other_models else own
            tally["controls"] += 1
            tally["controls raising it"] += [name] * any(it in judged[f"{name} control"] for it in found)
        print(f"{name:36} {report['verdict']:7} {gravest:7} {', '.join(found) or 'MISSED'}")
    write_figures("recall", {"rows": rows, "about a template, tokenizer or config": len(reports), **figures})


if __name__ == "__main__":
    main()
