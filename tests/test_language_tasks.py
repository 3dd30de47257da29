"""Language tasks through the installed package, on tiny random models, and once on a real one."""

import html
import json
import shutil
import struct
import subprocess
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest
import rlsmith

TINY = Path(__file__).parent / "tiny-models"
CHECKS = """
import os, random, time

def has_a_vowel(completions):
    return [float(any(letter in text for letter in "aeiou")) for text in completions]

def has_the_label(completions, label, **_):
    return [float(text.startswith(own)) for text, own in zip(completions, label)]

def at_random(completions, **_):
    return [float(random.random() < 0.5) for _ in completions]

def never(completions):
    return [0.0] * len(completions)

async def in_trl_form(prompts, completions, completion_ids, answer):
    assert all(ids and isinstance(prompt, list) for ids, prompt in zip(completion_ids, prompts))
    return [float(reply[0]["content"] == own) for reply, own in zip(completions, answer)]

def faulty(completions, fault):
    print("noise")
    if "raises" in fault:
        raise ValueError("no good")
    if "hangs" in fault:
        time.sleep(600)
    if "dies" in fault:
        os._exit(3)
    return [None if own == "declines" else 1.0 for own in fault]

def always_raises(completions):
    return 1 / 0

def gives_one_number(completions):
    return 1.0
"""


def rows_of(numbers, word="say"):
    return [{"prompt": f"{word} {number}", "answer": "<b>yes", "label": "y"} for number in numbers]


def write_task(rows=None, test=None, family="qwen3", **keys):
    Path("checks.py").write_text(CHECKS)
    keys = {"model": str(TINY / family), "data": "train.jsonl", "max_tokens": 6} | keys
    for name, own in [("train.jsonl", rows or rows_of(range(200))), ("test.jsonl", test)]:
        Path(name).write_text("".join(json.dumps(row) + "\n" for row in own or ()))
    keys |= {"test_data": "test.jsonl"} if test else {}
    Path("task.toml").write_text("".join(f"{key} = {json.dumps(value)}\n" for key, value in keys.items()))
    return "task.toml"


def roomier(model):
    """A copy whose context has room for long prompts."""
    config = Path(shutil.copytree(model, "model"), "config.json")
    config.write_text(json.dumps(json.loads(config.read_text()) | {"max_position_embeddings": 4096}))
    return "model"


def tensors_in(path):
    data = Path(path).read_bytes()
    (size,) = struct.unpack("<Q", data[:8])
    tensors = {}
    for name, info in json.loads(data[8 : 8 + size]).items():
        if name != "__metadata__":
            raw = data[8 + size :][slice(*info["data_offsets"])]
            bits = (
                np.frombuffer(raw, "<u2").astype("<u4") << 16 if info["dtype"] == "BF16" else np.frombuffer(raw, "<u4")
            )
            tensors[name] = bits.view("<f4").reshape(info["shape"])
    return tensors


SFT = ("--algo", "sft", "--steps", "150", "--set", "learning_rate=0.02")


def test_answers_are_learned_and_the_saved_model_is_the_one_that_was_scored(command):
    result = command.json("train", write_task(test=rows_of(range(500, 540))), *SFT, "--out", "run")
    assert (result["baseline"]["mean"], result["test"]["mean"], result["test"]["episodes"]) == (0, 1, 40)
    assert result["gain"]["mean"] == 1 and result["gain"]["ci_low"] > 0.8 and result["verdict"] == "better"
    assert result["constant"] == {"reply": "<b>yes", "score": 1} and "always replying" in result["warnings"][0]
    assert result["cut_off"] == 0 and result["baseline_cut_off"] > 0.5
    assert rlsmith.load("run").generate("say 500") == "<b>yes"
    assert command.json("eval", "run")["test"] == result["test"]
    page = Path("run/report.html").read_text()
    assert "<b>yes" not in page and "<b>yes" in html.unescape(page) and "Replies before and after" in page


@pytest.mark.parametrize(
    "settings",
    [
        {"variant": "grpo"},
        {"variant": "dapo"},
        {"variant": "dr_grpo", "kl_coef": 0.01},
        {"variant": "gspo", "n_epochs": 2},
        {"variant": "rloo"},
        None,
    ],
)
def test_samples_alone_teach_what_the_checker_pays_for(command, settings):
    task = write_task([{"prompt": f"say {n}"} for n in range(200)], check="checks.py:has_a_vowel", max_tokens=2)
    flags = [word for name, value in (settings or {}).items() for word in ("--set", f"{name}={value}")]
    method = "grpo" if settings else "rft"
    result = command.json("train", task, "--algo", method, "--steps", "100", "--set", "learning_rate=0.01", *flags)
    assert result["baseline"]["mean"] < 0.6 and result["test"]["mean"] > 0.9


def test_a_search_from_python_chains_methods_and_keeps_a_function_that_has_no_name(command):
    wanted = "aeiou"
    task = rlsmith.LanguageTask(
        TINY / "qwen3",
        [{"prompt": f"say {number}"} for number in range(300)],
        check=lambda completions: [sum(map(text.count, wanted)) for text in completions],
        max_tokens=4,
    )
    result = rlsmith.fit(task, trials=3, settings={"learning_rate": 0.01}, out="run", progress=False)
    assert [trial["algorithm"] for trial in result.trials] == ["prompt", "grpo", "rft"]
    assert result.verdict == "better" and result.gain.mean == pytest.approx(result.test.mean - result.baseline.mean)
    assert sum(map(result.model.generate("say 7").count, wanted)) >= 2 and "gain" in str(result)
    assert "as an object" in command.refusal("resume", "run", "--budget", "5s")
    assert "read 2 times" in rlsmith.resume("run", "5s", env=task, progress=False).warnings[-1]


def test_luck_is_not_reported_as_a_gain(command):
    task = write_task(check="checks.py:never")
    result = command.json("fit", task, "--trials", "4", "--algo", "grpo")
    assert (result["algorithm"], result["verdict"], result["gain"]["mean"]) == ("none", "too close to tell", 0)
    assert any("no sample ever scored above another" in warning for warning in result["warnings"])

    # A run claims a gain about once in 200, so three in ten would be a fault and not chance.
    task = write_task(check="checks.py:at_random")
    runs = [command.json("fit", task, "--trials", "3", "--trial-steps", "2", "--seed", seed) for seed in range(10)]
    assert sum(run["learned"] for run in runs) < 3


def test_a_reply_that_breaks_the_checker_costs_that_reply_alone(command):
    faults = ["raises", "hangs", "dies", "declines", *["none"] * 16]
    test = [{"prompt": f"test {number}", "fault": fault} for number, fault in enumerate(faults)]
    task = write_task([{"prompt": f"say {n}", "fault": "none"} for n in range(30)], test, check="checks.py:faulty")
    result = command.json("train", task, "--steps", "1", "--step-timeout", "1s")
    assert result["test"]["mean"] == result["baseline"]["mean"] == 0.8 and result["failed_checks"] == 6
    assert "failed on 6 of" in result["warnings"][1] and "no score to 2 of" in result["warnings"][2]


def test_a_checker_gets_messages_for_messages_and_may_be_async(command):
    rows = [{"prompt": [{"role": "user", "content": f"say {n}"}], "answer": "no"} for n in range(60)]
    result = command.json("train", write_task(rows, check="checks.py:in_trl_form"), *SFT)
    assert result["test"]["mean"] == 1 and result["failed_checks"] == 0


def test_check_shows_the_prompt_and_finds_test_prompts_in_training(command):
    task = write_task(rows_of(range(30)), rows_of(range(27, 40), "SAY"), system="Be brief.")
    found = command.json("check", task)
    assert found["prompt"].startswith("<|im_start|>system\nBe brief.<|im_end|>\n<|im_start|>user\nsay ")
    assert found["overlap"] == 3 and found["rows"] == {"training": 22, "validation": 5, "test": 13}
    assert "3 test prompts are also in the training data" in command("check", task).stdout


def test_every_format_of_data_gives_the_same_task(command):
    import pandas as pd

    rows = [{"prompt": f'say "{number}",\ncafé', "answer": f"{number}"} for number in range(40)]
    expected = command.json("check", write_task(rows, check="number"))
    table = pd.DataFrame(rows)
    table.to_parquet("a.parquet")
    table.to_json("a.json", orient="records", indent=2)
    table.to_csv("a.csv", index=False)
    table.rename(columns=str.title).to_csv("b.csv", sep=";", encoding="utf-16", lineterminator="\r\n")
    for name in ("a.parquet", "a.json", "a.csv", "b.csv"):
        assert command.json("check", write_task(data=name, check="number")) == expected, name


@pytest.mark.parametrize(
    ("rows", "keys", "flags", "words"),
    [
        ([{"question": "say"}], {}, [], "line 1: there is no column `prompt`, only [question]"),
        ([*rows_of(range(20)), {"prompt": "say"}], {}, [], "line 21: there is no `answer`"),
        ([*rows_of(range(20)), {"prompt": 5}], {}, [], "line 21: `prompt` must be text"),
        ([*rows_of(range(20)), *rows_of(["x " * 200])], {}, [], "line 21: the prompt cannot be used"),
        (rows_of(range(3)), {}, [], "too few different prompts"),
        (None, {"check": "number"}, [], "holds no number"),
        (None, {"check": "exakt"}, [], "did you mean `exact`"),
        (None, {"check": "checks.py:nevr"}, [], "did you mean `never`"),
        (None, {"check": "checks.py:always_raises"}, [], "ZeroDivisionError"),
        (None, {"check": "checks.py:gives_one_number"}, [], "return a list"),
        (None, {"check": "checks.py:faulty"}, [], "`fault`, which is not a column"),
        (None, {"model": "nowhere"}, [], "neither a folder nor a hub id"),
        (None, {"min_tokens": 7}, [], "no less than min_tokens"),
        (None, {}, ["--budget", "0.00001s"], "give at least --budget"),
        (None, {}, ["--algo", "ppo"], "use prompt, sft, grpo, rft"),
        (None, {}, ["--set", "group_size=1"], "from 2 to 256"),
        (None, {}, ["--env-steps", "10"], "does not apply"),
        ([{"prompt": f"{n}"} for n in range(20)], {"check": "checks.py:never"}, ["--algo", "sft"], "sft needs"),
    ],
)
def test_bad_input_is_refused_before_training(command, rows, keys, flags, words):
    assert words in command.refusal("fit", write_task(rows, **keys), *flags, "--out", "run")
    assert not Path("run").exists()


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"model_type": "gpt2"}, "not supported: its type is gpt2"),
        ({"rope_parameters": {"rope_type": "yarn"}}, "by yarn"),
        ({"hidden_size": 1 << 20, "intermediate_size": 1 << 20}, "too big for memory"),
        ({"hidden_size": 32}, "has the shape [300, 24]"),
    ],
)
def test_a_model_that_cannot_be_run_is_refused(command, change, words):
    config = Path(shutil.copytree(TINY / "llama", "model"), "config.json")
    config.write_text(json.dumps(json.loads(config.read_text()) | change))
    assert words in command.refusal("fit", write_task(model="model"))


def test_a_run_is_tied_to_its_data_and_its_weights(command):
    weights = Path(shutil.copytree(TINY / "llama", "model"), "model.safetensors")
    command.json("fit", write_task(model="model"), "--trials", "1", "--out", "run")
    write_task(rows_of(range(100)), model="model")
    assert "train.jsonl has changed" in command.refusal("resume", "run", "--budget", "5s")
    weights.write_bytes(weights.read_bytes()[:-2] + b"\0\0")
    with pytest.raises(rlsmith.InputError, match="not those that this run began with"):
        rlsmith.load("run")


@pytest.fixture
def hub(monkeypatch, tmp_path):
    asked = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.wfile.write(self.do_HEAD())

        def do_HEAD(self):
            asked.append(self.path)
            file = TINY / "qwen2" / self.path.rpartition("/")[2]
            is_allowed = self.headers["authorization"] == "Bearer secret"
            body = file.read_bytes() if is_allowed and file.exists() else b""
            self.send_response(200 if body else 404 if is_allowed else 401)
            if self.command == "HEAD":
                self.send_header("x-repo-commit", "a" * 40)
            self.send_header("content-length", str(len(body)))
            self.end_headers()
            return body

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        for name in ("HF_TOKEN", "HF_HUB_CACHE", "HF_HUB_OFFLINE"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("HF_HOME", str(tmp_path / "home"))
        yield asked
        server.shutdown()


def test_a_hub_model_is_downloaded_once_and_a_gated_one_asks_for_a_token(command, hub, monkeypatch):
    task = write_task(model="maker/tiny")
    assert "HF_TOKEN" in command.refusal("check", task)
    monkeypatch.setenv("HF_TOKEN", "secret")
    assert "downloading the model" in command("train", task, "--steps", "1", "--out", "run").stderr
    assert Path("home/hub/models--maker--tiny/snapshots", "a" * 40, "model.safetensors").exists()
    assert not any(b"secret" in file.read_bytes() for file in Path("run").glob("*.json"))
    hub.clear()
    assert command.json("check", task)["model"] == "maker/tiny" and hub == []


def test_exports_hold_the_trained_weights_and_replace_only_their_own_kind(command):
    command.json("train", write_task(), *SFT, "--out", "run")
    for form in ("peft", "merged", "gguf"):
        for _ in range(2):
            command.json("export", "run", "--format", form, "--out", form)
    assert "not an earlier export" in command.refusal("export", "run", "--format", "merged", "--out", "peft")
    assert "not an earlier export" in command.refusal("export", "run", "--format", "gguf", "--out", "task.toml")
    assert "peft, merged or gguf" in command.refusal("export", "run", "--format", "onnx", "--out", "x")

    module = "model.layers.1.mlp.down_proj"
    settings = json.loads(Path("peft/adapter_config.json").read_text())
    a, b = (tensors_in("peft/adapter_model.safetensors")[f"base_model.model.{module}.lora_{x}.weight"] for x in "AB")
    base, merged = (
        tensors_in(folder / "model.safetensors")[f"{module}.weight"] for folder in (TINY / "qwen3", Path("merged"))
    )
    assert np.abs(merged - base).max() > 0.1
    np.testing.assert_allclose(merged, base + settings["lora_alpha"] / settings["r"] * b @ a, atol=1e-5)
    assert merged.astype("<f2").tobytes() in Path("gguf").read_bytes()
    assert {row["reply"] for row in command.json("check", write_task(model="merged"))["replies"]} == {"<b>yes"}


def test_an_export_has_the_examples_that_were_scored(command):
    command.json("train", write_task(system="Be brief."), "--algo", "prompt", "--set", "examples=2", "--out", "run")
    command.json("export", "run", "--format", "merged", "--out", "merged")
    found = command.json("check", write_task(model="merged"))
    assert found["prompt"].count("<b>yes<|im_end|>") == 2 and "Be brief." in found["prompt"]
    model = rlsmith.load("run")
    assert all(model.generate(row["prompt"]) == row["reply"] for row in found["replies"])


def test_an_interrupted_training_goes_on_to_the_same_weights(command):
    words = [
        "train",
        write_task(check="checks.py:has_a_vowel"),
        "--steps",
        "400",
        "--set",
        "kl_coef=0.1",
        "--jobs",
        "1",
    ]
    command.json(*words, "--out", "whole")
    process = command.spawn(*words, "--out", "broken")
    while not process.stderr.readline().startswith("training"):
        assert process.poll() is None
    time.sleep(0.1)
    process.terminate()
    assert process.wait() == 130 and list(Path("broken/checkpoints").iterdir())
    command.json("resume", "broken")
    assert Path("broken/adapted.safetensors").read_bytes() == Path("whole/adapted.safetensors").read_bytes()


def test_a_real_model_learns_the_example(command):
    task = Path(__file__).parents[1] / "examples/clock/task.toml"
    words = command.words("train", task, "--algo", "sft", "--steps", "40", "--out", "run", "--json")
    done = subprocess.run(words, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout)
    assert result["verdict"] == "better" and result["test"]["ci_low"] > result["constant"]["score"]
    shown = result["replies"][0]
    assert rlsmith.load("run").generate(shown["prompt"]) == shown["after"]
