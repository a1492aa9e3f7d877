"""The property `call-roundtrip`, and the ways to name a parser."""

import json
import re
import shutil
from importlib.util import find_spec

import pytest

import titofuzz
from titofuzz.data.parser_choice import check_parser
from titofuzz.models.sources import local_path
from titofuzz.models.zoo import read_zoo
from titofuzz.subjects.parsers import DerivedParser, Reading

NAME = "call-roundtrip"


@pytest.fixture
def round_trip(search):
    return lambda source, **entry: search(source, NAME, examples=10, **entry)[NAME]


def kinds(result):
    assert result.status != "unchecked", result.reason
    return {finding.kind: finding.severity for finding in result.findings}


def calls_shown(finding):
    return [call["function"] for message in finding.case.messages for call in message.get("tool_calls", [])]


def tag_parser(name=r"[^>]+", key=r"[^>]+", value=r"\n(.*?)\n</arg>(?=\n<arg=|\n\Z)", casts=True):
    """A parser of the notation "tags", written without titofuzz. With no arguments it is sound."""

    def parse(tokenizer, ids, prefix, tools):
        schemas = {tool["function"]["name"]: tool["function"]["parameters"]["properties"] for tool in tools}
        calls = []
        for function, body in re.findall(
            rf"<run=({name})>(.*?)</run>(?=\n<run=|<\|end)", tokenizer.decode(ids), re.DOTALL
        ):
            arguments = dict(re.findall(rf"<arg=({key})>{value}", body, re.DOTALL))
            for parameter, text in arguments.items():
                declared = schemas.get(function, {}).get(parameter, {}).get("type", "string")
                is_optional_string = isinstance(declared, list) and "string" in declared
                if declared != "string" and (casts or not is_optional_string):
                    try:
                        arguments[parameter] = json.loads(text)
                    except ValueError:
                        continue
            calls.append({"name": function, "arguments": arguments})
        return {"tool_calls": calls}

    return parse


@pytest.mark.parametrize("notation", ["object", "tags", "python"])
def test_a_sound_template_holds_with_the_derived_parser(round_trip, written_as, notation):
    result = round_trip(written_as(notation))
    assert (result.status, result.reason) == ("holds", None)
    assert result.cases > 100


def test_a_sound_parser_holds(round_trip, written_as):
    result = round_trip(written_as("tags"), parser=tag_parser())
    assert (result.status, result.findings) == ("holds", [])


@pytest.mark.parametrize(
    ("flaw", "kind", "severity", "shows"),
    [
        ({"value": r"\s*(.*?)\s*</arg>(?=\n<arg=|\n\Z)"}, "argument-stripped", "error", r'"x": "(\s|\\t)'),
        ({"name": r"[\w-]+"}, "call-missed", "error", r'"name": "\w+\.\w+"'),
        ({"key": r"\w+"}, "call-misparsed", "error", r'"\w+-\w+": '),
        ({"casts": False}, "argument-retyped", "error", "null"),
        ({"value": r"\n(.*?)\n?</arg>"}, "argument-cut", "warning", "</arg>"),
    ],
)
def test_a_faulty_parser(round_trip, written_as, flaw, kind, severity, shows):
    result = round_trip(written_as("tags"), parser=tag_parser(**flaw))
    worst = [it for it in result.findings if it.severity == severity]
    assert [it.kind for it in worst] == [kind]
    assert re.search(shows, json.dumps(calls_shown(worst[0])))
    assert worst[0].blame.layer == "your-code"


def test_a_parser_that_raises(round_trip, written_as):
    result = round_trip(written_as("object"), parser=lambda tokenizer, ids, prefix, tools: {}["gone"])
    assert kinds(result) == {"call-missed": "error"}
    assert "KeyError" in result.findings[0].details[1]


def test_a_parser_that_returns_no_message(round_trip, written_as):
    result = round_trip(written_as("object"), parser=lambda tokenizer, ids, prefix, tools: "text")
    assert result.status == "unchecked"
    assert "should return a message" in result.reason


def test_what_the_template_loses_is_not_the_parsers_fault(round_trip, written_as):
    trimming = written_as("tags", ("value if value is string", "value | trim if value is string"))
    assert kinds(round_trip(trimming, parser=tag_parser())) == {}


def test_a_string_that_is_not_escaped(round_trip, written_as):
    quoting = ("{{ value | tojson }}", "{{ '\"' + value + '\"' if value is string else value | tojson }}")
    result = round_trip(written_as("python", quoting))
    assert kinds(result) == {"unescaped-delimiter": "error"}
    assert calls_shown(result.findings[0])[0]["arguments"] == {"x": '"'}
    assert result.findings[0].blame.line


def test_json_that_breaks_with_a_second_argument(round_trip, written_as):
    no_commas = "{ {% for key, value in arguments.items() %}{{ key | tojson }}: {{ value | tojson }} {% endfor %} }"
    result = round_trip(written_as("fenced", ("{{ arguments | tojson }}", no_commas)))
    assert kinds(result) == {"malformed-call": "error"}, result.reason
    assert len(calls_shown(result.findings[0])[0]["arguments"]) == 2


def test_a_limit_of_the_derived_parser_is_told_and_is_no_finding(round_trip, written_as, tmp_path):
    source = written_as("tags", ("value if value is string else value | tojson", "value"))
    with pytest.warns(UserWarning, match="does not read back"):
        saved = titofuzz.response_template(titofuzz.load_model(source).tokenizer)
    (tmp_path / "saved.json").write_text(json.dumps(saved))
    for entry in ({}, {"parser": str(tmp_path / "saved.json")}):
        result = round_trip(source, **entry)
        assert (result.status, [it.details for it in result.findings]) == ("holds", [])
        assert "does not read back a string that spells a number" in result.reason
    result = round_trip(source, parser=lambda tokenizer, ids, prefix, tools: {})
    assert kinds(result) == {"call-missed": "error", "call-unreadable": "warning"}


def test_a_derived_parser_that_misses_the_plainest_call_proves_nothing(round_trip, written_as, monkeypatch):
    read = DerivedParser.read

    def only_parallel_calls(parser, reply):
        reading = read(parser, reply)
        return reading if len(reading.calls) > 1 else Reading([])

    monkeypatch.setattr(DerivedParser, "read", only_parallel_calls)
    assert round_trip(written_as("object")).status == "unchecked"


def test_the_cell_says_when_there_is_no_parser(round_trip, written_as):
    positional = ("{{ key }}={{ value | tojson }}", "{{ value | tojson }} as {{ key }}")
    result = round_trip(written_as("python", positional))
    assert result.status == "not-applicable"
    assert re.match("no parser to read calls back with: .*--parser", result.reason)


def test_a_tokenizers_own_parser(round_trip, tmp_path):
    assert kinds(round_trip("builtin:chatml")) == {}
    folder = shutil.copytree(local_path("builtin:chatml"), tmp_path / "model")
    config = folder / "tokenizer_config.json"
    config.write_text(config.read_text().replace('"open": "<call>"', '"open": "<tool>"'))
    result = round_trip(folder)
    assert kinds(result) == {"call-missed": "error"}
    assert result.findings[0].blame.layer == "config"
    assert kinds(round_trip(folder, parser="titofuzz")) == {}
    assert kinds(round_trip("builtin:chatml", parser=str(config))) == {"call-missed": "error"}


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (None, "cannot read"),
        (b"{", "not valid JSON"),
        (b"\xff\xff", "not valid JSON"),
        (b"[]", "holds no response_template"),
    ],
)
def test_a_bad_file(tmp_path, content, complaint):
    path = tmp_path / "parser.json"
    if content:
        path.write_bytes(content)
    with pytest.raises(titofuzz.TitofuzzError, match=complaint):
        check_parser(str(path))


def test_a_template_that_transformers_refuses(round_trip, tmp_path):
    (tmp_path / "parser.json").write_text('\ufeff{"fields": {"content": {}}}', encoding="utf-8")
    result = round_trip("builtin:chatml", parser=str(tmp_path / "parser.json"))
    assert result.status == "unchecked"
    assert "start_anchor" in result.reason


def test_a_file_in_a_zoo_lies_beside_it(tmp_path):
    (tmp_path / "zoo.toml").write_text('[models.a]\nsource = "builtin:chatml"\nparser = "parser.json"\n')
    assert read_zoo(tmp_path / "zoo.toml").models[0].parser == str(tmp_path / "parser.json")


def test_the_command_line(cli, python, tmp_path):
    (tmp_path / "mine.py").write_text("def parse(tokenizer, ids, prefix, tools):\n    return {'content': 'x'}\n")
    done = cli("check", "builtin:chatml", "-p", NAME, "--parser", "mine:parse", "--examples", 10, "--json", "r.json")
    assert done.returncode == 1
    (tmp_path / "script.py").write_text(done.report["results"][0]["findings"][0]["script"])
    assert "AssertionError" in python("script.py", cwd=tmp_path).stderr
    for words, complaint in ((["--parser", "tlr"], "no parser is named"), (["--parser", "trl", "-p", "mask"], NAME)):
        done = cli("check", "builtin:chatml", *words)
        assert done.returncode == 2
        assert complaint in done.stderr


@pytest.mark.torch
@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("templates/trl/qwen3_5_think.jinja", {"argument-stripped": "error", "argument-cut": "warning"}),
        ("templates/trl/gemma4_v8.jinja", {"call-missed": "error"}),
    ],
)
def test_trl(round_trip, data, source, expected):
    assert kinds(round_trip(data / source, parser="trl")).items() >= expected.items()


@pytest.mark.skipif(not find_spec("renderers"), reason="renderers is not installed")
def test_renderers(round_trip, data):
    template = str(data / "templates/trl/qwen3_5_think.jinja")
    result = round_trip(data / "zoo/qwen3", template=template, parser="renderers=qwen3.5")
    assert kinds(result) == {"argument-retyped": "error", "argument-cut": "warning"}
