"""The command, its proof and the folder that it writes."""

import json
import pickle
import shutil
from types import SimpleNamespace

import pytest
from transformers import AutoTokenizer

import titofuzz
from titofuzz.data.spec import Settings
from titofuzz.errors import UsageError
from titofuzz.models.loading import load_model
from titofuzz.models.sources import local_path, resolve
from titofuzz.repair import config, editing, folders
from titofuzz.repair.job import FixModel
from titofuzz.repair.names import BY_DEFAULT, ON_REQUEST, chosen_repairs
from titofuzz.repair.steps import Step
from titofuzz.repair.variants import Variant
from titofuzz.reports.repair import Patch, diff_lines

CHATML = (
    "{% for m in messages %}{{ '<|im_start|>' + m.role + '\\n' + m.content + '<|im_end|>\\n' }}{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
)
CHAT = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]
QUICK = ("--examples", 20)


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def trained(tokenizer, **options):
    output = tokenizer.apply_chat_template(CHAT, return_dict=True, return_assistant_tokens_mask=True, **options)
    return tokenizer.decode([id for id, on in zip(output["input_ids"], output["assistant_masks"], strict=True) if on])


@pytest.fixture
def base_model(tmp_path):
    """It stops on another token than its template ends replies with, pads with that, and was saved truncating."""
    tokenizer = AutoTokenizer.from_pretrained(local_path("builtin:chatml"))
    tokenizer.add_special_tokens({"eos_token": "<|endoftext|>", "pad_token": "<|endoftext|>"})
    tokenizer.add_tokens(["<|image_pad|>", "<|reserved_1|>"], special_tokens=True)
    tokenizer.chat_template, tokenizer.response_template = CHATML, None
    tokenizer("a", truncation=True, max_length=8)
    tokenizer.save_pretrained(folder := tmp_path / "base")
    for name in ("generation_config.json", "config.json"):
        (folder / name).write_text(json.dumps({"eos_token_id": tokenizer.eos_token_id}))
    (folder / "model.safetensors").write_text("weights")
    return folder


def test_a_model_is_made_ready_and_stays_so(cli, base_model, tmp_path):
    before = contents(base_model)
    done = cli("fix", "base", "-o", "out", *QUICK)
    assert done.returncode == 0, done.stdout + done.stderr
    assert contents(base_model) == before
    for said in ("closes mask/no-generation-tags", "closes stop-token/stop-undeclared", "\n+", "before", "seed 1"):
        assert said in done.stdout

    out = tmp_path / "out"
    tokenizer = AutoTokenizer.from_pretrained(out)
    assert trained(tokenizer) == "Hello<|im_end|>"
    assert tokenizer.pad_token == "<|reserved_1|>"
    stops = [json.loads((out / it).read_text())["eos_token_id"] for it in ("generation_config.json", "config.json")]
    assert stops == [tokenizer.convert_tokens_to_ids(["<|endoftext|>", "<|im_end|>"])] * 2
    assert json.loads((out / "tokenizer.json").read_text(encoding="utf-8"))["truncation"] is None
    assert tokenizer.response_template == json.loads((out / "response_template.json").read_text())
    prompt = tokenizer.apply_chat_template(CHAT[:1], add_generation_prompt=True)["input_ids"]
    assert tokenizer.parse_response(tokenizer.encode("Hello<|im_end|>"), prefix=prompt)["content"] == "Hello"
    assert not (out / "model.safetensors").exists()

    again = cli("fix", "out", "-o", "again", *QUICK)
    assert again.returncode == 0 and "nothing was changed" in again.stdout
    assert contents(tmp_path / "again") == contents(out)


def test_each_of_several_models_gets_a_folder_and_errors_that_are_left_count(cli, tmp_path):
    (templates := tmp_path / "templates").mkdir()
    (templates / "mute.jinja").write_text(CHATML.replace("m.content", "(m.content if m.role != 'system' else '')"))
    (templates / "damaged.jinja").write_text("{% if %}")
    done = cli("fix", "templates", "-o", "out", *QUICK)
    assert done.returncode == 1
    assert "left, error lossless/" in done.stdout and "damaged: nothing was written" in done.stdout
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["mute"]
    assert "{% generation %}" in (tmp_path / "out/mute/chat_template.jinja").read_text()


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        (["base", "-o", "base"], "would change the input"),
        (["base", "-o", "base/fixed"], "would change the input"),
        (["base/chat_template.jinja", "-o", "base"], "would change the input"),
        (["builtin:chatml", "-o", "base"], "was not written by `fix`"),
        (["builtin:chatml", "-o", "base/config.json"], "it is a file"),
        (["base", "-o", "out", "--also", "everything"], "there is no repair 'everything'"),
        (["missing.jinja", "-o", "out"], "no such file"),
    ],
)
def test_mistakes_are_refused_and_nothing_is_touched(arguments, reason, cli, base_model, tmp_path):
    before = contents(tmp_path)
    done = cli("fix", *arguments, *QUICK)
    assert done.returncode == 2 and reason in done.stderr
    assert contents(tmp_path) == before


def test_only_what_fix_wrote_is_replaced(tmp_path):
    staged, target = tmp_path / "staged", tmp_path / "target"
    folders.stage(staged, None, {"default": "one", "tool_use": "two"})
    folders.publish(staged, target)
    (target / "README.md").write_text("mine")
    folders.stage(staged, None, {"default": "three"})
    folders.publish(staged, target)
    assert (target / "chat_template.jinja").read_text() == "three" and (target / "README.md").exists()
    assert not (target / "additional_chat_templates/tool_use.jinja").exists()
    (target / "chat_template.jinja").write_text("edited by its owner")
    with pytest.raises(UsageError, match="has been changed since"):
        folders.publish(staged, target)


@pytest.fixture
def fixed_with(monkeypatch, template_file, tmp_path):
    """Runs the whole job in this process, with one repair that makes the given edit."""

    def run(old, new, may_change):
        def operator(task):
            return Step("an edit", Variant(task.model, task.text.replace(old, new)), lambda *_: may_change)

        monkeypatch.setitem(editing.OPERATORS, "null-content", operator)
        monkeypatch.setattr("titofuzz.engine.job.freeze_clock", lambda: None)
        sketches, link = [pickle.dumps([])] * 2, SimpleNamespace(begin=lambda *_: None, pulse=lambda: None)
        spec, folder = resolve(template_file(CHATML)), tmp_path / "out"
        fixed = FixModel(spec, {"null-content"}, Settings(examples=20), sketches, folder)(link)
        assert (folder / "chat_template.jinja").read_text() == CHATML and not fixed.patches
        return fixed.not_repaired["null-content"]

    return run


def test_an_edit_that_changes_a_sound_render_is_dropped(fixed_with):
    assert "rendered soundly" in fixed_with("m.content", "m.content.strip()", may_change=False)


def test_an_edit_that_adds_a_finding_is_dropped(fixed_with):
    assert "added the finding lossless/" in fixed_with("m.content", "m.content[:3]", may_change=True)


def test_no_token_is_taken_for_padding_that_may_mean_something(base_model):
    tokenizer = AutoTokenizer.from_pretrained(local_path("builtin:chatml"), pad_token="<|im_end|>")
    tokenizer.add_tokens(["<|image_pad|>", "<|box|>"], special_tokens=True)
    shutil.rmtree(base_model)
    tokenizer.save_pretrained(base_model)
    assert not list(config.pad_token(load_model(base_model), base_model))


def test_training_template_leaves_the_tokenizer_alone(base_model):
    tokenizer = AutoTokenizer.from_pretrained(base_model)
    with pytest.warns(UserWarning, match="still has stop-token/stop-undeclared"):
        template = titofuzz.training_template(tokenizer, skip="content-parts, null-content")
    assert tokenizer.chat_template == CHATML and "text_of" not in template
    assert trained(tokenizer, chat_template=template) == "Hello<|im_end|>"


def test_every_repair_has_a_name():
    assert {*editing.OPERATORS, *config.CONFIG_REPAIRS} == {*BY_DEFAULT, *ON_REQUEST} == chosen_repairs(ON_REQUEST)


def test_of_a_long_line_only_the_change_is_shown():
    old = "{{ a }}" * 100 + "{{ b }}" + "{{ a }}" * 100
    (_, added) = diff_lines(Patch("", "", "t.jinja", old, old.replace("{{ b }}", "{% generation %}{{ b }}")))
    assert added.endswith("{% generation %}…") and len(added) < 80
