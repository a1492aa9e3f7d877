"""TRL takes what `fix` wrote, with no help from titofuzz."""

import pytest

pytestmark = pytest.mark.torch

CALL = {"type": "function", "function": {"name": "add", "arguments": {"a": 2, "b": [3]}}}
CHAT = [{"role": "user", "content": "Say hello."}, {"role": "assistant", "content": "Hello."}]


def test_sft_trainer_trains_on_the_replies_alone(python, data, tmp_path):
    from datasets import Dataset
    from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer
    from trl import SFTConfig, SFTTrainer

    done = python("-m", "titofuzz", "fix", data / "zoo/smollm2", "-o", "out", cwd=tmp_path)
    assert done.returncode == 0, done.stdout
    tokenizer = AutoTokenizer.from_pretrained(tmp_path / "out")
    tiny = AutoConfig.from_pretrained(tmp_path / "out", num_hidden_layers=1)
    options = {"max_steps": 2, "use_cpu": True, "bf16": False, "report_to": [], "save_strategy": "no"}
    trainer = SFTTrainer(
        AutoModelForCausalLM.from_config(tiny),
        SFTConfig(str(tmp_path / "run"), assistant_only_loss=True, **options),
        train_dataset=Dataset.from_list([{"messages": CHAT}] * 2),
        processing_class=tokenizer,
    )
    labels = next(iter(trainer.get_train_dataloader()))["labels"][0]
    assert tokenizer.decode(labels[labels != -100]) == "Hello.<|im_end|>"
    assert trainer.train().global_step == 2


def test_trl_accepts_a_model_that_it_refused(python, data, tmp_path):
    from transformers import AutoTokenizer
    from trl import chat_template_utils as trl

    # TRL knows a template by its exact text, so one comment makes this a model that it has never seen.
    original = AutoTokenizer.from_pretrained(data / "zoo/qwen3")
    original.chat_template = "{#- A fine-tune's copy. -#}" + original.chat_template
    (tmp_path / "own.jinja").write_text(original.chat_template, encoding="utf-8")
    assert not trl.is_chat_template_prefix_preserving(original)
    for refusing in (trl.get_training_chat_template, trl.add_response_schema):
        with pytest.raises(ValueError):
            refusing(original)

    done = python("-m", "titofuzz", "fix", data / "zoo/qwen3", "--template", "own.jinja", "-o", "out", cwd=tmp_path)
    assert done.returncode == 0, done.stdout
    fixed = AutoTokenizer.from_pretrained(tmp_path / "out")
    assert trl.is_chat_template_prefix_preserving(fixed) and trl.is_chat_template_stop_token_trained(fixed)
    assert trl.get_training_chat_template(fixed) is None
    prompt = fixed.apply_chat_template(CHAT[:1], add_generation_prompt=True)["input_ids"]
    finished = fixed.apply_chat_template([CHAT[0], {"role": "assistant", "content": "", "tool_calls": [CALL]}])
    reply = finished["input_ids"][len(prompt) : -1]
    assert trl.parse_response(fixed, reply, prefix=prompt)["tool_calls"] == [CALL]
