"""A model of transformers', with an adapter of PEFT's that rlsmith stores as one vector."""

import json
import re
import shutil
import tempfile
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import peft
import torch
import transformers
from accelerate.utils.memory import clear_device_cache, should_reduce_batch_size
from PIL import Image, ImageOps

from rlsmith.errors import InputError

MOST_AT_ONCE = 32
# Only the part that writes is adapted: the rest costs far more to train through.
FROZEN = re.compile(r"vision|visual|image|audio|connector|projector|lm_head|embed_out")


def read_image(path: str) -> Any:
    try:
        with Image.open(path) as image:
            return ImageOps.exif_transpose(image).convert("RGB")
    except (OSError, Image.DecompressionBombError) as error:
        raise InputError(f"the image {path} cannot be read ({error}); save it as PNG or JPEG") from None


def flat(factors: Iterable[Any]) -> Any:
    return np.concatenate([np.zeros(0, np.float32), *(own.detach().float().cpu().numpy().ravel() for own in factors)])


def fill(factors: list[Any], values: Any) -> None:
    if sum(own.numel() for own in factors) != len(values):
        raise InputError("the adapter does not fit this model; put the original model back")
    with torch.no_grad():
        for own, part in zip(factors, torch.from_numpy(values).split([own.numel() for own in factors]), strict=True):
            own.copy_(part.view(own.shape))


def upright(tensors: Iterable[Any]) -> list[Any]:
    """rlsmith's own order, so that either backend can use the other's adapters: A, then the transpose of B."""
    return [own.T if index % 2 else own for index, own in enumerate(tensors)]


def configure(processor: Any, settings: dict[str, Any]) -> None:
    images = getattr(processor, "image_processor", None)
    if images is None:
        raise InputError("`processor` sets how images are prepared, and this model reads none; leave it out")
    known = images.to_dict()
    if unknown := [name for name in settings if name not in known]:
        raise InputError(f"the model's processor has no `{unknown[0]}`; it has {', '.join(sorted(known))}")
    processor.image_processor = type(images).from_dict(known | settings)


class Model:
    def __init__(self, name: str, commit: str | None, is_chat: bool, processing: dict[str, Any] | None = None) -> None:
        transformers.logging.disable_progress_bar()
        self.is_chat = is_chat
        config = transformers.AutoConfig.from_pretrained(name, revision=commit)
        self.can_see = type(config) in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING
        kind = transformers.AutoModelForImageTextToText if self.can_see else transformers.AutoModelForCausalLM
        self.has_gpu = torch.accelerator.is_available()
        self.is_half = torch.cuda.is_available() and torch.cuda.is_bf16_supported(including_emulation=False)
        dtype = torch.bfloat16 if self.is_half else torch.float32
        self.base = kind.from_pretrained(
            name, revision=commit, dtype=dtype, device_map="auto" if self.has_gpu else None
        )
        reader = transformers.AutoProcessor if self.can_see else transformers.AutoTokenizer
        self.processor = reader.from_pretrained(name, revision=commit)
        if processing:
            configure(self.processor, processing)
        self.tokenizer = getattr(self.processor, "tokenizer", self.processor)
        self.tokenizer.pad_token = self.tokenizer.pad_token or self.tokenizer.eos_token
        if is_chat and not self.processor.chat_template:
            raise InputError("the model has no chat template; use an instruction-tuned one, or set chat = false")
        ends = np.ravel([self.base.generation_config.eos_token_id or []]).tolist()
        self.ends = [token for token in dict.fromkeys([self.tokenizer.eos_token_id, *ends]) if token is not None]
        # A model's own penalties and cut-offs would make its greedy replies something else.
        self.base.generation_config = transformers.GenerationConfig(
            eos_token_id=self.ends, pad_token_id=self.tokenizer.pad_token_id
        )
        self.context = getattr(config.get_text_config(), "max_position_embeddings", None)
        layers = (torch.nn.Linear, transformers.pytorch_utils.Conv1D)
        self.targets = [
            key for key, own in self.base.named_modules() if isinstance(own, layers) and not FROZEN.search(key)
        ]
        self.network, self.at_once = self.base, MOST_AT_ONCE

    def parameters(self, adapter: str = "default") -> list[Any]:
        if self.network is self.base:
            return []
        layers = [self.base.get_submodule(name) for name in self.targets]
        return [factor[adapter].weight for layer in layers for factor in (layer.lora_A, layer.lora_B)]

    def checksum(self) -> int:
        return zlib.crc32(flat(upright(self.parameters())).tobytes())

    def wear(self, rank: int | None, file: str) -> None:
        """An empty file gives a new adapter, which changes nothing yet."""
        if self.network is not self.base:
            self.network = self.base = self.network.unload()
            vars(self.base).pop("peft_config", None)
        if rank:
            config = peft.LoraConfig(r=rank, lora_alpha=2 * rank, target_modules=self.targets, task_type="CAUSAL_LM")
            self.network = peft.get_peft_model(self.base, config)
            if len(values := np.fromfile(file, np.float32)):
                fill(upright(self.parameters()), values)

    def prompt(self, messages: list[dict[str, str]], image: str | None) -> Any:
        """As TRL takes one."""
        if image and not (self.can_see and self.is_chat):
            raise InputError("the rows have images, which need a vision model with a chat template; name one")
        if not self.is_chat:
            return "".join(own["content"] + "\n\n" * (own["role"] in ("system", "assistant")) for own in messages)
        if not self.can_see:
            return messages
        first = [own["role"] for own in messages].index("user") if image else None
        return [
            {**own, "content": [{"type": "image"}] * (at == first) + [{"type": "text", "text": own["content"]}]}
            for at, own in enumerate(messages)
        ]

    def _inputs(self, prompts: list[dict[str, Any]]) -> Any:
        texts = [self.prompt(**own) for own in prompts]
        if self.is_chat:
            texts = self.processor.apply_chat_template(texts, add_generation_prompt=True, tokenize=False)
        images = {"images": [[read_image(own["image"])] for own in prompts]} if prompts[0]["image"] else {}
        options = {"padding": True, "padding_side": "left", "add_special_tokens": not self.is_chat}
        return self.processor(text=texts, **images, **options, return_tensors="pt").to(self.base.device)

    def _replies(self, prompts: list[dict[str, Any]], options: dict[str, Any]) -> list[dict[str, Any]]:
        inputs = self._inputs(prompts)
        length, most = inputs["input_ids"].shape[1], options["max_new_tokens"]
        if self.context and length + most > self.context:
            raise InputError(
                f"a prompt's {length} tokens and a reply of {most} are past the model's context of {self.context}; "
                "shorten it, or lower max_tokens"
            )
        replies = []
        for tokens in self.network.generate(**inputs, **options, use_cache=True)[:, length:].tolist():
            end = next((at for at, token in enumerate(tokens) if token in self.ends), None)
            text = self.tokenizer.decode(tokens[:end], skip_special_tokens=True, clean_up_tokenization_spaces=False)
            replies.append({"text": text, "is_cut_off": end is None})
        return replies

    def generate(
        self, prompts: list[dict[str, Any]], seed: int | None, temperature: float, min_tokens: int, max_tokens: int
    ) -> list[dict[str, Any]]:
        options: dict[str, Any] = {
            "min_new_tokens": min_tokens,
            "max_new_tokens": max_tokens,
            "do_sample": seed is not None,
        }
        if seed is not None:
            torch.manual_seed(seed)
            options |= {"temperature": temperature, "top_k": 0}
        self.network.eval()
        replies: list[dict[str, Any]] = []
        while len(replies) < len(prompts):
            part = prompts[len(replies) :][: self.at_once]
            # A batch has an image for each prompt, or for none.
            part = part[
                : next((at for at, own in enumerate(part) if bool(own["image"]) != bool(part[0]["image"])), None)
            ]
            try:
                with torch.no_grad():
                    replies += self._replies(part, options)
                continue
            except Exception as error:
                if not should_reduce_batch_size(error):
                    raise
            if len(part) == 1:
                raise InputError(
                    "one reply does not fit in memory; use a smaller model, or shorter prompts and replies"
                )
            self.at_once = len(part) // 2
            clear_device_cache(garbage_collection=True)
        return replies

    def export(self, merges: bool, out: str, mark: list[str], lead: list[dict[str, str]], max_tokens: int) -> None:
        target = Path(out)
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
            folder = Path(scratch, "export")
            folder.mkdir()
            if self.network is self.base:
                (folder / "none").touch()
                self.wear(1, str(folder / "none"))
                (folder / "none").unlink()
            self.base.generation_config.max_new_tokens = max_tokens
            if merges:
                self.network = self.base = self.network.merge_and_unload()
            self.network.save_pretrained(folder)
            self.processor.save_pretrained(folder)
            (folder / mark[0]).write_text(mark[1])
            if lead:
                (folder / "prompt.json").write_text(json.dumps(lead, indent=2), encoding="utf-8")
            shutil.rmtree(target, ignore_errors=True)
            folder.rename(target)
