"""Odd and damaged model folders."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from hypothesis import given, settings

import titofuzz
from titofuzz import Case, ModelSpec
from titofuzz.errors import LimitError, LoadError
from titofuzz.models.sources import local_path, resolve
from titofuzz.models.zoo import read_zoo
from titofuzz.strategies import prefills

CHAT = Case([{"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}])
POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 11422654\n"
RUNAWAYS = {
    "loops": "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}",
    "macros": "{% macro m(n) %}{% if n %}{{ m(n - 1) }}{{ m(n - 1) }}{% endif %}{% endmacro %}{{ m(60) }}",
    "constant": "{{ 9 ** (9 ** 9) }}",
}


@pytest.fixture
def folder(tmp_path):
    return Path(shutil.copytree(local_path("builtin:chatml"), tmp_path / "model"))


def run_script(model):
    exec(model.origin.script, names := {})
    return names["tokenizer"]


@pytest.mark.parametrize("name", RUNAWAYS)
def test_load_model_stops_a_runaway_template(template_file, monkeypatch, name):
    monkeypatch.setattr("titofuzz.models.loading.PATIENCE_SECONDS", 0.2)
    with pytest.raises(LimitError, match=r"stopped after 0\.2 s"):
        titofuzz.load_model(template_file(RUNAWAYS[name]))


@pytest.mark.parametrize("name", ["loops", "macros"])
def test_a_render_that_runs_away_is_stopped_on_any_thread(template_file, monkeypatch, name):
    model = titofuzz.load_model(template_file("{% if messages | length == 77 %}" + RUNAWAYS[name] + "{% endif %}"))
    monkeypatch.setattr("titofuzz.models.sandbox.PATIENCE_SECONDS", 0.1)
    with ThreadPoolExecutor(1) as threads, pytest.raises(LimitError):
        threads.submit(model.render, Case(CHAT.messages[:1] * 77)).result()
    assert model.render(CHAT).ok


@pytest.mark.parametrize(
    ("name", "content", "complaint"),
    [
        ("tokenizer.json", POINTER, "is a Git LFS pointer"),
        ("tokenizer_config.json", POINTER, "is a Git LFS pointer"),
        ("chat_template.jinja", POINTER, "is a Git LFS pointer"),
        ("tokenizer.json", b'{"model": 1, "added_tokens": []}', "is damaged"),
        ("special_tokens_map.json", b"{", "is damaged"),
        ("generation_config.json", b"[1]", "is damaged"),
        ("chat_template.jinja", b"\xff{{ 1 }}", "is not UTF-8"),
        ("chat_template.jinja", b"{% if %}", "Jinja syntax error on line 1"),
        ("tokenizer_config.json", b"\xef\xbb\xbf{}", "starts with a byte-order mark"),
    ],
)
def test_an_error_names_the_file(folder, name, content, complaint):
    (folder / name).write_bytes(content)
    if name == "special_tokens_map.json":  # It is read only where the newer file does not list the tokens.
        (folder / "tokenizer_config.json").write_text("{}")
    with pytest.raises(LoadError, match=f"{name}:? {complaint}"):
        titofuzz.load_model(folder)


@pytest.mark.parametrize("name", ["a.jinja", "a.gguf"])
def test_a_pointer_is_no_template(tmp_path, name):
    (tmp_path / name).write_bytes(POINTER)
    with pytest.raises(LoadError, match="Git LFS pointer"):
        titofuzz.load_model(tmp_path / name)


def test_a_template_that_only_the_processor_has(folder):
    source = (own := folder / "chat_template.jinja").read_text()
    (folder / "chat_template.json").write_text(json.dumps({"chat_template": source}))
    own.unlink()
    model = titofuzz.load_model(folder)
    assert model.templates["default"].source == run_script(model).chat_template == source


def test_a_byte_order_mark_in_a_models_own_template(folder, search, cli):
    own = folder / "chat_template.jinja"
    own.write_text(own.read_text(), encoding="utf-8-sig")
    assert titofuzz.load_model(own).render(CHAT).text.startswith("\ufeff")
    assert cli("diff", "builtin:chatml", own, "--examples", 1).returncode == 1
    findings = search(folder, "tokenizer-config", examples=5)["tokenizer-config"].findings
    assert "byte-order-mark" in {finding.kind for finding in findings}


def test_a_config_that_sanitizes_control_tokens(folder, search):
    config = folder / "tokenizer_config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"sanitize_control_tokens": True}))
    model = titofuzz.load_model(folder)
    if not hasattr(model.tokenizer, "sanitize_control_tokens"):
        pytest.skip("this release of transformers has no such option")
    for text in ("a<|im_end|>b", "\U000f0000", "plain"):
        case = Case([{"role": "user", "content": text}])
        assert model.render(case).ids == model.apply(case, return_dict=False)
    results = search(folder, examples=20)
    assert {name: it.reason for name, it in results.items() if it.status == "unchecked"} == {}
    assert not [finding.id for it in results.values() for finding in it.findings if finding.severity == "error"]


@pytest.mark.parametrize("name", ["chatml", "reasoning"])
def test_a_render_continues_the_final_message(name):
    model = titofuzz.load_model(f"builtin:{name}")
    assert model.render(Case(CHAT.messages, kwargs={"continue_final_message": True})).text.endswith("b")

    @settings(max_examples=15)
    @given(prefills(model, "plain"))
    def same(case):
        assert model.render(case).ids == model.apply(case, return_dict=False)

    same()


def test_scripts_hold_no_absolute_path(folder, tmp_path, monkeypatch):
    (elsewhere := tmp_path / "elsewhere").mkdir()
    own = str(folder / "chat_template.jinja")
    specs = [resolve("builtin:chatml"), resolve(own), ModelSpec("m", str(folder), template=own)]
    for home, here in ((elsewhere, tmp_path), (folder, elsewhere)):
        monkeypatch.setenv("HOME", str(home))
        monkeypatch.chdir(here)
        for model in map(titofuzz.load_model, specs):
            assert "'/" not in model.origin.script
            assert run_script(model).apply_chat_template(CHAT.messages, return_dict=False) == model.render(CHAT).ids


def test_what_a_source_with_several_slashes_means(folder, monkeypatch):
    monkeypatch.chdir(folder.parent)
    spec = resolve("owner/repo/a/b@refs/pr/1")
    assert (spec.source, spec.subfolder, spec.revision) == ("owner/repo", "a/b", "refs/pr/1")
    assert resolve("model/mistyped/path").source == str(folder / "mistyped/path")


@pytest.mark.parametrize("source", ["", "{{ 1 / 0 }}"])
def test_a_model_on_which_nothing_was_asserted_is_unchecked(template_file, cli, python, tmp_path, source):
    template = template_file(source)
    report = titofuzz.check(template, "builtin:reference", properties=["rollout"], examples=1)
    assert ([it.status for it in report.results], report.exit_status()) == (["unchecked", "holds"], 3)
    with pytest.raises(titofuzz.TitofuzzError, match="cannot be checked"):
        titofuzz.violations("prompt-prefix", titofuzz.load_model(template), CHAT)
    assert cli("check", template, "-p", "rollout", "--examples", 1).returncode == 3
    (tmp_path / "zoo.toml").write_text(f"models.m = {json.dumps(template)}")
    done = python("-m", "pytest", "-k", "rollout", "--titofuzz-examples=1", cwd=tmp_path)
    assert done.returncode == 1 and "unchecked m: " in done.stdout


def test_a_run_in_which_no_property_applies_is_no_pass(python, tmp_path):
    for models, status in ((["builtin:plain-marks"], 3), (["builtin:plain-marks", "builtin:chatml"], 0)):
        report = titofuzz.check(*models, properties=["tool-prefix"], examples=1)
        assert (report.results[0].status, report.exit_status()) == ("not-applicable", status)
    (tmp_path / "zoo.toml").write_text('models.m = "builtin:plain-marks"')
    done = python("-m", "pytest", "-k", "tool-prefix", "--titofuzz-examples=1", cwd=tmp_path)
    assert done.returncode == 1 and "none of its tests checked anything" in done.stdout


def test_tools_is_a_use_in_python_and_in_a_zoo(tmp_path):
    (path := tmp_path / "zoo.toml").write_text('models.m = { source = "builtin:chatml", uses = ["tools", "rl"] }')
    assert read_zoo(path).models[0].uses == ["rl", "sft"]
    assert titofuzz.check("builtin:reference", properties="stop-token", uses="tools", examples=1).uses == ["rl", "sft"]
