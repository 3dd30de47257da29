"""Times TRL's GRPOTrainer with LoRA on language_speed.py's workload, and prints the seconds of a step and the peak MB.

Its arguments are the model, the prompts' file, the number of timed steps, and `float32` or `bfloat16`.
"""

import contextlib
import json
import random
import resource
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import torch
from datasets import Dataset
from peft import LoraConfig
from transformers import AutoModelForCausalLM, TrainerCallback
from trl import GRPOConfig, GRPOTrainer

PROMPTS, GROUP, REPLY_TOKENS, RANK = 4, 8, 16, 8


class Stopwatch(TrainerCallback):  # type: ignore[misc]
    def __init__(self) -> None:
        self.started = 0.0
        self.steps: list[float] = []

    def on_step_begin(self, *_: Any, **__: Any) -> None:
        self.started = time.perf_counter()

    def on_step_end(self, *_: Any, **__: Any) -> None:
        self.steps.append(time.perf_counter() - self.started)


def at_random(completion_ids: list[list[int]], **_: Any) -> list[float]:
    if any(len(ids) != REPLY_TOKENS for ids in completion_ids):
        raise RuntimeError("a reply has the wrong length, so the workload is not the stated one")
    return [random.random() for _ in completion_ids]


def step_secs(model: str, prompts: Path, steps: int, dtype: str) -> float:
    stopwatch = Stopwatch()
    with tempfile.TemporaryDirectory() as folder:
        config = GRPOConfig(
            output_dir=folder,
            use_cpu=True,
            bf16=dtype == "bfloat16",
            activation_checkpointing=False,
            per_device_train_batch_size=GROUP,
            gradient_accumulation_steps=PROMPTS,
            num_generations=GROUP,
            max_completion_length=REPLY_TOKENS,
            generation_kwargs={"min_new_tokens": REPLY_TOKENS},
            pad_to_multiple_of=None,
            beta=0.0,
            learning_rate=1e-5,
            max_steps=steps + 1,
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
        )
        GRPOTrainer(
            model=AutoModelForCausalLM.from_pretrained(model, dtype=getattr(torch, dtype)),
            args=config,
            reward_funcs=at_random,
            train_dataset=Dataset.from_list([json.loads(line) for line in prompts.read_text().splitlines()]),
            peft_config=LoraConfig(r=RANK, lora_alpha=2 * RANK, target_modules="all-linear", task_type="CAUSAL_LM"),
            callbacks=[stopwatch],
        ).train()
    # The first step warms up.
    return statistics.median(stopwatch.steps[1:])


def main() -> None:
    model, prompts, steps, dtype = sys.argv[1:]
    torch.set_num_threads(1)
    with contextlib.redirect_stdout(sys.stderr):
        secs = step_secs(model, Path(prompts), int(steps), dtype)
    print(secs, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)


if __name__ == "__main__":
    main()
