"""TRL's own trainers, on an export and on the environment. It needs the extra `trl`.

The model is a tiny one with random weights. It is first tuned on scripted demonstrations, so that
it writes tool calls at all. This shows the plumbing, and no learning of any task.
"""

import json

import pytest

import medstage
from tests.sandboxes.support import ready
from tests.support.cli import medstage as command
from tests.support.needs import need_module

pytestmark = [pytest.mark.llm, pytest.mark.timeout(3600)]
GUESS = """for c in $(ls /data); do mkdir -p outputs/$c; echo '{"answer": "%s"}' > outputs/$c/answer.json; done"""  # noqa: E501
QUIET = {"report_to": [], "use_cpu": True, "bf16": False, "save_strategy": "no"}
QUIET |= {"gradient_checkpointing": False, "disable_tqdm": True}


@pytest.fixture(scope="module")
def exports(tmp_path_factory):
    need_module("trl")
    ready("bubblewrap")
    folder = tmp_path_factory.mktemp("exports")
    env = medstage.Environment("demo-vqa", sandbox="bubblewrap", runs=folder / "runs")
    for seed, answer in enumerate(["yes", "A"]):
        env.reset(seed)
        env.step("execute_code", {"language": "bash", "code": GUESS % answer})
        env.step("submit_results")
    for form in ("chat", "trl"):
        command("export", folder / "runs", "--format", form, "--out", folder / form)
    return folder


def tiny_model(text):
    from tokenizers import ByteLevelBPETokenizer
    from transformers import PreTrainedTokenizerFast, Qwen2Config, Qwen2ForCausalLM, set_seed
    from trl.chat_template_utils import qwen2_5_chat_template

    set_seed(0)
    trained = ByteLevelBPETokenizer()
    trained.train_from_iterator(
        [text], 1500, special_tokens=["<pad>", "<|im_start|>", "<|im_end|>"]
    )
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=trained._tokenizer, eos_token="<|im_end|>", pad_token="<pad>"
    )
    tokenizer.chat_template = qwen2_5_chat_template
    sizes = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2}
    heads = {"num_attention_heads": 2, "num_key_value_heads": 2}
    return Qwen2ForCausalLM(Qwen2Config(vocab_size=len(tokenizer), **sizes, **heads)), tokenizer


def tuned(file, steps):
    from datasets import load_dataset
    from trl import SFTConfig, SFTTrainer

    model, tokenizer = tiny_model(file.read_text())
    data = load_dataset("json", data_files=str(file), split="train", cache_dir=str(file.parent))
    rate = {"learning_rate": 5e-3, "per_device_train_batch_size": 2, "logging_steps": 50}
    config = SFTConfig(
        str(file.parent),
        assistant_only_loss=True,
        max_length=None,
        max_steps=steps,
        **rate,
        **QUIET,
    )
    trainer = SFTTrainer(model, config, train_dataset=data, processing_class=tokenizer)
    trainer.train()
    return trainer


@pytest.mark.parametrize("form", ["chat", "trl"])
def test_the_sft_trainer_learns_from_the_replies_alone(exports, form):
    trainer = tuned(exports / form / "chat.jsonl", 2)
    labels = trainer.data_collator([trainer.train_dataset[0]])["labels"][0]
    trained = trainer.processing_class.decode(labels[labels != -100])
    assert "outputs/$c/answer.json" in trained and "submit_results" in trained
    assert "Your task" not in trained and "exit_code" not in trained
    if form == "trl":
        assert '"arguments": {"language": "bash"' in trained


def test_the_grpo_trainer_takes_steps_on_the_environment(exports, tmp_path):
    from datasets import Dataset
    from trl import GRPOConfig, GRPOTrainer

    first = tuned(exports / "trl/chat.jsonl", 200)
    model, before = first.model, first.model.lm_head.weight.detach().clone()
    task = medstage.TrlEnvironment("demo-vqa", sandbox="bubblewrap", runs=tmp_path / "runs")
    sizes = {"num_generations": 4, "per_device_train_batch_size": 4, "max_completion_length": 400}
    trainer = GRPOTrainer(
        model,
        args=GRPOConfig(
            str(tmp_path), max_steps=3, max_tool_calling_iterations=2, logging_steps=1,
            temperature=0.7, **sizes, **QUIET,
        ),
        train_dataset=Dataset.from_dict({"seed": range(10, 13)}),
        environment_factory=task,
        reward_funcs=task.reward,
        processing_class=first.processing_class,
    )  # fmt: skip
    trainer.train()
    steps, results = trainer.state.log_history[:3], medstage.load_runs(tmp_path / "runs")
    print(json.dumps([(r.task, r.status, r.scores.task) for r in results]))
    assert sorted(result.task for result in results) == sorted(
        [f"demo-vqa-train-{seed}" for seed in range(10, 13)] * 4
    )
    mean = sum(result.scores.task for result in results) / 12
    assert 0 < mean == pytest.approx(sum(step["reward"] for step in steps) / 3)
    assert mean == pytest.approx(sum(step["medstage/task"] for step in steps) / 3)
    assert any(step["grad_norm"] > 0 for step in steps) and not before.equal(model.lm_head.weight)
