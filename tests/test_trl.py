"""The TRL backend. What needs PyTorch runs only where the `trl` extra is installed."""

import importlib.util
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import rlsmith
from PIL import Image

TINY = Path(__file__).parent / "tiny-models/qwen3"
HAS_TRL = importlib.util.find_spec("trl") is not None
needs_trl = pytest.mark.skipif(not HAS_TRL, reason="it needs the `trl` extra")
VOWELS = "def vowel(completions, **_):\n    return [float(any(c in 'aeiou' for c in text)) for text in completions]"


def write_task(rows, name="task.toml", **keys):
    Path("rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    keys = {"model": str(TINY), "data": "rows.jsonl", "backend": "trl", "max_tokens": 4, **keys}
    Path(name).write_text("".join(f"{key} = {json.dumps(value)}\n" for key, value in keys.items()))
    return name


def says(answer):
    return [{"prompt": f"say {n}", "answer": answer} for n in range(120)]


@pytest.mark.skipif(HAS_TRL, reason="the extra is installed")
def test_without_the_extra_a_task_fails_once_and_names_it(command):
    assert "pip install 'rlsmith[trl]'" in command.refusal("fit", write_task(says("a")), "--out", "run")
    assert not Path("run").exists()


def test_the_backend_is_suggested_for_images_and_other_families(command):
    Image.new("RGB", (4, 4)).save("a.png")
    rows = [row | {"Image": "a.png"} for row in says("a")]
    assert 'only backend = "trl"' in command.refusal("check", write_task(rows, backend="native"))
    rows[3]["Image"] = "b.png"
    assert "line 4: there is no image" in command.refusal("check", write_task(rows))
    assert 'use "native" or "trl"' in command.refusal("check", write_task(rows, backend="torch"))
    Path("tiled.toml").write_text(Path(write_task(says("a"), backend="native")).read_text() + "processor.size = 64")
    assert "`processor` is for a vision model" in command.refusal("check", "tiled.toml")
    Path("other").mkdir()
    Path("other/config.json").write_text('{"model_type": "gpt2"}')
    assert 'add backend = "trl"' in command.refusal("check", write_task(says("a"), model="other", backend="native"))


@pytest.mark.parametrize(
    ("check", "answer", "replies", "scores"),
    [
        ('"box"', [0, 0, 10, 10], ["[0, 0, 10, 5]", "top left"], [0.5, 0]),
        ('"point"', "[0, 0, 10, 10]", ["(3, 4)", "(3, 14)"], [1, 0]),
        ('{ kind = "point", within = 5 }', [0, 0], ["3 4", "4 4"], [1, 0]),
        ('"edit_distance"', "kitten", ["kitten", "sitting"], [1, 4 / 7]),
    ],
)
def test_boxes_points_and_spellings_are_scored(command, check, answer, replies, scores):
    task = Path(write_task(says(answer), backend="native"))
    task.write_text(f"{task.read_text()}check = {check}")
    tried = command.json("check", task, *(word for reply in replies for word in ("--reply", reply)))
    assert [own["score"] for own in tried["replies"]] == pytest.approx(scores)


def test_each_process_claims_a_gpu_of_its_own():
    pytest.importorskip("filelock")
    script = "import os; from rlsmith._helper.trl import gpus; held = gpus.claim(); "
    script += "print(os.environ['CUDA_VISIBLE_DEVICES'], flush=True); input()"
    variables = os.environ | {"CUDA_VISIBLE_DEVICES": "3,5", "TMPDIR": os.getcwd()}

    def start():
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        process = subprocess.Popen([sys.executable, "-c", script], env=variables, **pipes)
        return process, process.stdout.readline().strip()

    (first, one), (second, other) = start(), start()
    first.communicate("\n")
    third, freed = start()
    for process in (second, third):
        process.communicate("\n")
    assert (one, other, freed) == ("3", "5", "3")


@needs_trl
def test_an_adapter_trained_on_either_backend_scores_the_same_on_the_other(command):
    tasks = [write_task(says("ok"), f"{backend}.toml", backend=backend) for backend in ("trl", "native")]
    for own, other in (tasks, tasks[::-1]):
        flags = ["--algo", "sft", "--steps", 60, "--set", "learning_rate=0.02", "--out", own + ".run"]
        result = command.json("train", own, *flags)
        assert result["baseline"]["mean"] == 0 and result["test"]["mean"] == 1
        assert command.json("eval", own + ".run", "--env", other)["test"] == result["test"]
    assert rlsmith.load("trl.toml.run").generate("say 1") == "ok"
    command.json("export", "trl.toml.run", "--format", "gguf", "--out", "model.gguf")


@needs_trl
def test_grpo_learns_from_our_checker_over_segments_and_goes_on_after_a_resume(command):
    Path("checks.py").write_text(VOWELS)
    task = write_task([{"prompt": f"say {n}"} for n in range(200)], check="checks.py:vowel", max_tokens=2)
    flags = ["--algo", "grpo", "--set", "learning_rate=0.01", "--set", "kl_coef=0.01", "--set", "n_epochs=2"]
    result = command.json("fit", task, *flags, "--trials", 2, "--out", "run")
    assert result["verdict"] == "better" and result["failed_trials"] == 0
    assert command.json("resume", "run", "--budget", "40s")["failed_trials"] == 0


@needs_trl
def test_dpo_learns_from_pairs(command):
    rows = [{"prompt": f"say {n}", "chosen": "ok", "rejected": "no", "answer": "ok"} for n in range(120)]
    result = command.json("train", write_task(rows), "--algo", "dpo", "--steps", 3)
    assert result["failed_trials"] == 0 and result["methods"][0]["updates"] == 3


@needs_trl
def test_running_out_of_memory_shrinks_the_batch_and_keeps_the_step():
    import torch
    from rlsmith._helper.trl.model import Model
    from rlsmith._helper.trl.training import Training

    rows = [
        {"prompt": {"messages": [{"role": "user", "content": f"say {n}"}], "image": None}, "answer": "ok"}
        for n in range(8)
    ]
    Path("empty").touch()

    def gradient(most):
        model = Model(str(TINY), None, True)

        def refuse(_, given):
            if len(given[0]) > most:
                raise torch.OutOfMemoryError("CUDA out of memory.")

        model.base.get_input_embeddings().register_forward_pre_hook(refuse)
        replies = model.generate([row["prompt"] for row in rows], None, 1.0, 0, 3)
        plan = {"method": "sft", "settings": {"learning_rate": 0.01, "prompts_per_step": 8}, "seed": 1}
        training = Training(model, 2, ["empty"] * 4, 0, rows, **plan)
        assert training.go_on(None) == {"stepped": 8} and training.at_once <= most
        training.save(["adapter", "first", "second"])
        training.end()
        return replies, torch.frombuffer(bytearray(Path("first").read_bytes()), dtype=torch.float32)

    (replies, whole), (same_replies, in_parts) = gradient(8), gradient(3)
    assert replies == same_replies and whole.abs().max() > 0
    torch.testing.assert_close(whole, in_parts, rtol=1e-3, atol=1e-6)


@needs_trl
def test_a_family_that_our_decoder_lacks_trains_and_exports(command):
    import peft
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(TINY)
    shape = {"n_embd": 32, "n_layer": 1, "n_head": 2, "initializer_range": 0.3}
    config = transformers.GPT2Config(vocab_size=len(tokenizer), eos_token_id=tokenizer.eos_token_id, **shape)
    transformers.set_seed(0)
    transformers.GPT2LMHeadModel(config).save_pretrained("gpt")
    tokenizer.save_pretrained("gpt")
    task = write_task([row | {"prompt": row["prompt"] + "\n"} for row in says("ok")], model="gpt", chat=False)
    result = command.json("train", task, "--algo", "sft", "--steps", 100, "--set", "learning_rate=0.02", "--out", "run")
    assert result["test"]["mean"] == 1
    for form, loader in {"peft": peft.AutoPeftModelForCausalLM, "merged": transformers.AutoModelForCausalLM}.items():
        command.json("export", "run", "--format", form, "--out", form)
        inputs = tokenizer("say 7\n", return_tensors="pt")
        tokens = loader.from_pretrained(form).generate(**inputs, max_new_tokens=4)[0, inputs.input_ids.shape[1] :]
        assert tokenizer.decode(tokens, skip_special_tokens=True) == "ok"
    assert "--format merged" in command.refusal("export", "run", "--format", "gguf", "--out", "model.gguf")
