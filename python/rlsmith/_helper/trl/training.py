"""One of TRL's trainers, run a step at a time.

It runs in a thread, and pauses there whenever it needs rewards or has made a step. Only one of the two threads is ever
at work.
"""

import functools
import importlib.util
import queue
import tempfile
import threading
from typing import Any

import datasets
import numpy as np
import torch
import transformers
import trl
from accelerate.utils.memory import clear_device_cache, should_reduce_batch_size

from rlsmith._helper.trl.model import Model, fill, flat, read_image, upright
from rlsmith.errors import InputError

MOMENTS = ("exp_avg", "exp_avg_sq")
VARIANTS: dict[str, dict[str, Any]] = {
    "grpo": {"loss_type": "grpo"},
    "dapo": {"loss_type": "dapo", "epsilon_high": 0.28},
    "dr_grpo": {"loss_type": "dr_grpo", "scale_rewards": "none"},
    "gspo": {"loss_type": "grpo", "importance_sampling_level": "sequence"},
    # Leaving one out only scales the advantages, which Adam undoes.
    "rloo": {"loss_type": "dr_grpo", "scale_rewards": "none"},
}
END = object()


class Ended(BaseException):
    """Not an Exception, so that it passes the trainer's own handlers."""


def with_images(batch: dict[str, Any]) -> dict[str, Any]:
    return (
        batch | {"images": [[read_image(path)] if path else [] for path in batch["images"]]}
        if "images" in batch
        else batch
    )


def smaller(count: int, total: int) -> int:
    """The next size of part that still divides the total."""
    return max(size for size in range(1, count // 2 + 1) if total % size == 0)


class Training:
    def __init__(
        self, model: Model, rank: int, files: list[str], adam_steps: int, rows: list[dict[str, Any]], **plan: Any
    ) -> None:
        self.model, self.rows, self.plan, self.settings = model, rows, plan, plan["settings"]
        torch.manual_seed(plan["seed"])
        model.wear(rank, files[0])
        self.parameters = model.parameters()
        self.optimiser = torch.optim.AdamW(self.parameters, lr=self.settings["learning_rate"], weight_decay=0.0)
        for own in self.parameters:
            zeros = {name: torch.zeros_like(own) for name in MOMENTS}
            self.optimiser.state[own] = {"step": torch.tensor(float(adam_steps)), **zeros}
        *moments, self.reference = (np.fromfile(file, np.float32) for file in files[1:])
        for name, values in zip(MOMENTS, moments, strict=True) if adam_steps else ():
            fill(self._moments(name), values)
        # The prompts of a step, and how many sequences go through the model at once.
        self.prompts = self.settings["prompts_per_step"]
        self.at_once = self._sequences()
        self.is_short_of_memory = False
        self.orders: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self.pauses: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self.thread = threading.Thread(target=self._run, args=(torch.get_num_threads(),), daemon=True)
        self.thread.start()

    def _moments(self, name: str) -> list[Any]:
        return upright(self.optimiser.state[own][name] for own in self.parameters)

    def _sequences(self) -> int:
        return int(self.prompts * self.settings.get("group_size", 1))

    def _dataset(self) -> Any:
        def reply(text: str) -> Any:
            return self.model.prompt([{"role": "assistant", "content": text}], None) if self.model.is_chat else text

        has_images = any(row["prompt"]["image"] for row in self.rows)
        records = []
        for row in self.rows:
            record = {"prompt": self.model.prompt(**row["prompt"])}
            if self.plan["method"] == "sft":
                record["completion"] = reply(row["answer"])
            elif self.plan["method"] == "dpo":
                record["chosen"], record["rejected"] = map(reply, row["pair"])
            else:
                record["row"] = row["index"]
            records.append(record | {"images": row["prompt"]["image"]} if has_images else record)
        dataset = datasets.Dataset.from_list(records)
        return dataset.with_transform(with_images) if has_images else dataset

    def _trainer(self, folder: str) -> Any:
        model, settings, passes = self.model, self.settings, self.settings.get("n_epochs", 1)
        options = {
            "output_dir": folder,
            # The driver ends it.
            "max_steps": 10**6,
            "per_device_train_batch_size": self.at_once,
            "gradient_accumulation_steps": self._sequences() // self.at_once,
            "gradient_checkpointing": model.has_gpu or self.is_short_of_memory,
            "learning_rate": settings["learning_rate"],
            "lr_scheduler_type": "constant",
            "seed": self.plan["seed"],
            "bf16": model.is_half,
            "use_cpu": not model.has_gpu,
            "save_strategy": "no",
            "logging_strategy": "no",
            "report_to": "none",
            "disable_tqdm": True,
        }
        if self.plan["method"] == "grpo":
            options |= VARIANTS[settings["variant"]] | {
                "num_generations": settings["group_size"],
                "num_iterations": passes,
                "temperature": settings["temperature"],
                "beta": settings["kl_coef"],
                "max_completion_length": self.plan["max_tokens"],
                "disable_dropout": True,
                "shuffle_dataset": False,
                "use_vllm": torch.cuda.device_count() == 1 and importlib.util.find_spec("vllm") is not None,
            }
            least = "min_tokens" if options["use_vllm"] else "min_new_tokens"
            config = trl.GRPOConfig(**options, generation_kwargs={least: self.plan["min_tokens"]})
            make = functools.partial(trl.GRPOTrainer, reward_funcs=self._rewards, args=config)
        elif self.plan["method"] == "dpo":
            make = functools.partial(
                trl.DPOTrainer, args=trl.DPOConfig(**options, beta=settings["beta"], max_length=None)
            )
        else:
            make = functools.partial(trl.SFTTrainer, args=trl.SFTConfig(**options, max_length=None))

        def after_update(_: Any, state: Any, *__: Any, **___: Any) -> None:
            if state.global_step % passes == 0:
                self.rows = self.rows[self.prompts :] + self.rows[: self.prompts]
                self._pause({"stepped": self.prompts})

        pausing = transformers.TrainerCallback()
        pausing.on_step_end = after_update
        trainer = make(
            model.network,
            train_dataset=self._dataset(),
            processing_class=model.processor,
            optimizers=(self.optimiser, None),
            callbacks=[pausing],
        )
        if "ref" in model.network.peft_config:
            # TRL has copied the adapter as it is now, and the reference is what the trial began with.
            factors = upright(model.parameters("ref"))
            fill(factors, self.reference if len(self.reference) else 0 * flat(factors))
        return trainer

    def _rewards(self, completions: list[Any], row: list[int], **_: Any) -> Any:
        texts = [own if isinstance(own, str) else own[-1]["content"] for own in completions]
        return self._pause({"grade": list(zip(row, texts, strict=True))})

    def _pause(self, news: Any) -> Any:
        self.pauses.put(news)
        if (order := self.orders.get()) is END:
            raise Ended
        return order

    def _train(self) -> bool:
        """False if memory ran out."""
        with tempfile.TemporaryDirectory() as folder:
            trainer = None
            try:
                trainer = self._trainer(folder)
                trainer.train()
            except Exception as error:
                if not should_reduce_batch_size(error):
                    raise
                return False
            finally:
                self.optimiser.zero_grad()
                self.model.base.gradient_checkpointing_disable()
                if "ref" in self.model.network.peft_config:
                    self.model.network.delete_adapter("ref")
                if trainer:
                    trainer.accelerator.unwrap_model(self.model.network, keep_fp32_wrapper=False)
        return True

    def _shrink(self) -> None:
        """Smaller parts add up to the same step. Samples are all drawn at once, so at last there must be fewer."""
        self.is_short_of_memory = True
        if self.at_once > 1:
            self.at_once = smaller(self.at_once, self._sequences())
        elif self.prompts > 1 and self.plan["method"] == "grpo":
            self.prompts //= 2
        else:
            raise InputError(
                "training on one row does not fit in memory; use a smaller model or group_size, or shorter rows"
            )
        clear_device_cache(garbage_collection=True)

    def _run(self, threads: int) -> None:
        torch.set_num_threads(threads)
        try:
            if self.orders.get() is not END:
                while not self._train():
                    self._shrink()
                raise InputError("TRL's trainer ended by itself; install the version that rlsmith's extra names")
        except Ended:
            pass
        except Exception as error:
            self.pauses.put(error)

    def go_on(self, rewards: list[float] | None) -> Any:
        self.orders.put(rewards)
        if isinstance(news := self.pauses.get(), Exception):
            raise news
        return news

    def save(self, files: list[str]) -> int:
        """Returns the optimiser's count of steps."""
        for factors, file in zip([upright(self.parameters), *map(self._moments, MOMENTS)], files, strict=True):
            flat(factors).tofile(file)
        return int(self.optimiser.state[self.parameters[0]]["step"])

    def end(self) -> None:
        self.orders.put(END)
        self.thread.join()
