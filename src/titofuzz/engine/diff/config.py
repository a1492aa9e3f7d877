"""The differences that no conversation shows: what a tokenizer adds to plain text, and where generation stops."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from titofuzz.data.case import Case
from titofuzz.data.finding import Blame, Finding
from titofuzz.data.paths import portable_path
from titofuzz.data.report import Result
from titofuzz.engine.diff.pair import Pair, is_gguf
from titofuzz.models.model import Model
from titofuzz.models.sources import is_template_file

CONFIG = "config"

_ADDED = """def added(tokenizer):
    encoded = tokenizer("a", return_special_tokens_mask=True)
    tokens = tokenizer.convert_ids_to_tokens(encoded["input_ids"])
    is_added = encoded["special_tokens_mask"]
    return [(token, "after" if 0 in is_added[:at] else "before") for at, token in enumerate(tokens) if is_added[at]]

assert added(old) == added(new), f"plain text gets other tokens around it: {added(old)}, {added(new)}"
"""
_STOPS = """import json
from pathlib import Path

def declared(tokenizer, folder):
    paths = [Path(folder, name).expanduser() for name in ("generation_config.json", "config.json")]
    files = [json.loads(path.read_bytes()) for path in paths if path.exists()]
    values = [it.get("eos_token_id") for file in files for it in (file, file.get("text_config") or {{}})]
    ids = next((it if isinstance(it, list) else [it] for it in values if it is not None), [])
    return tokenizer.convert_ids_to_tokens(ids) or [tokenizer.eos_token]

before, after = {old}, {new}
assert set(before) == set(after), f"generation stopped on {{before}}, and now stops on {{after}}"
"""
_EOS = 'assert old.eos_token == new.eos_token, f"the EOS token was {old.eos_token}, and is {new.eos_token}"\n'


def compare_configs(pair: Pair, name: str) -> Result:
    """`apply_chat_template` reads none of these settings. A server, a trainer or `generate` does."""
    if pair.shares_vocabulary and not _has_stops_of_its_own(pair):
        return Result(name, CONFIG, "not-applicable", reason="both sides have the same tokenizer")
    doubt = _doubt_about_stops(pair)
    findings = [*_added_tokens(pair), *(() if doubt else _stop_tokens(pair))]
    # Where no file lists stop tokens, the EOS token is the one, and that has been said.
    if not any(it.kind == "stop-tokens" for it in findings) or any(map(_listed, (pair.old, pair.new))):
        findings += _eos_token(pair)
    return Result(name, CONFIG, "broken" if findings else "unchecked" if doubt else "holds", 1, doubt, findings)


def _has_stops_of_its_own(pair: Pair) -> bool:
    """A bare template takes the other side's stop tokens along with its tokenizer, unless its zoo entry lists some."""
    bare = [side.spec for side in (pair.old, pair.new) if is_template_file(Path(side.spec.source))]
    return bool(bare) and all(spec.stop_tokens for spec in bare)


def _added_tokens(pair: Pair) -> Iterator[Finding]:
    old, new = map(_around_text, (pair.old, pair.new))
    if old != new:
        summary = "the tokenizers add different tokens, such as BOS, to plain text"
        yield _finding(pair, "added-tokens", summary, f"{old} became {new}", _ADDED)


def _around_text(model: Model) -> str:
    encoded = model.tokenizer("a", return_special_tokens_mask=True)
    ids, is_added = encoded["input_ids"], encoded["special_tokens_mask"]
    start = is_added.index(0) if 0 in is_added else len(ids)
    after = [id for id, bit in zip(ids[start:], is_added[start:], strict=True) if bit]
    return " ".join([*map(model.token_text, ids[:start]), "TEXT", *map(model.token_text, after)])


def _stop_tokens(pair: Pair) -> Iterator[Finding]:
    old, new = (_stops(side, pair) for side in (pair.old, pair.new))
    if set(old) != set(new):
        detail = f"generation stopped on {' '.join(old) or 'no token'}, and now stops on {' '.join(new) or 'no token'}"
        script = _STOPS.format(old=_stops_source("old", pair.old, pair), new=_stops_source("new", pair.new, pair))
        yield _finding(pair, "stop-tokens", "generation stops on different tokens", detail, script)


def _eos_token(pair: Pair) -> Iterator[Finding]:
    old, new = pair.old.tokenizer.eos_token, pair.new.tokenizer.eos_token
    if old != new:
        summary = "the tokenizers have different EOS tokens, which trainers append and servers stop on"
        yield _finding(pair, "eos-token", summary, f"{old or 'none'} became {new or 'none'}", _EOS)


def _listed(model: Model) -> list[str]:
    return [model.token_text(model.id_of(it)) for it in model.spec.stop_tokens or model.origin.declared_stops]


def _stops(model: Model, pair: Pair) -> list[str]:
    """`generate` takes the EOS token only for want of a list. A GGUF file's list always has it."""
    listed, eos = _listed(model), [] if model.stand_in else list(filter(None, [model.tokenizer.eos_token]))
    if _has_gguf(pair) and not model.spec.stop_tokens:
        return list(dict.fromkeys([*listed, *eos]))
    return listed or eos


def _stops_source(label: str, model: Model, pair: Pair) -> str:
    """A script reads a local folder again. A hub revision cannot change, and transformers reads no zoo entry."""
    folder = model.origin.folder
    if folder and not (model.origin.revision or model.spec.stop_tokens or _has_gguf(pair)):
        return f"declared({label}, {portable_path(folder)!r})"
    return repr(_stops(model, pair))


def _has_gguf(pair: Pair) -> bool:
    return is_gguf(pair.old) or is_gguf(pair.new)


def _doubt_about_stops(pair: Pair) -> str | None:
    for label, side, other in (("old", pair.old, pair.new), ("new", pair.new, pair.old)):
        if side.spec.stop_tokens:
            continue
        if side.origin.stops_unknown:
            return f"the {label} stop tokens are not known, since the hub cache has no generation_config.json"
        own, theirs = set(_stops(side, pair)), set(_stops(other, pair))
        if is_gguf(side) and not is_gguf(other) and own < theirs:
            missing = " ".join(sorted(theirs - own))
            return f"the GGUF file does not list {missing} as a stop, but llama.cpp knows some stops by their names"
    return None


def _finding(pair: Pair, kind: str, summary: str, detail: str, assertion: str) -> Finding:
    finding = Finding(f"{CONFIG}/{kind}", kind, "error", "plain", summary, Blame("config"), Case([]))
    return replace(finding, script=f"{pair.script}\n{assertion}", details=[detail])
