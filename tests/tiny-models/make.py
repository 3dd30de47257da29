"""Writes the tiny random models here, with what transformers and PEFT compute for them. It needs both, and PyTorch.

Each folder is a model as `save_pretrained` leaves it, with `reference.safetensors` beside it: a prompt's tokens, the
logits at each of them, an adapter, and that adapter's gradient for two weighted replies. Given a hub id and a folder,
it writes only the reference, for that model.
"""

import sys
from pathlib import Path

import torch
import transformers
from peft import LoraConfig, get_peft_model
from safetensors.torch import save_file
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers, trainers

HERE = Path(__file__).parent
TEMPLATE = (
    "{% for message in messages %}\n"
    "    {{- '<|im_start|>' + message.role + '\\n' + message['content'].strip() + '<|im_end|>\\n' }}\n"
    "{%- endfor %}\n"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
)
SPLIT = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
MESSAGES = [{"role": "system", "content": "Be brief. "}, {"role": "user", "content": "Is 12 odd, café?\nyes or no"}]
REPLIES = {"no, 12 is even": 1.0, "no!": -0.5}
TEMPERATURE = 0.8
PROJECTIONS = ["q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"]
# No width is a multiple of the kernels' panels.
SHAPE = {"hidden_size": 24, "intermediate_size": 40, "num_hidden_layers": 2, "num_attention_heads": 4}
LLAMA3 = {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 32}
FAMILIES = {
    "llama": {"head_dim": 8, "rope_parameters": {"rope_type": "llama3", "rope_theta": 100.0, **LLAMA3}},
    "qwen2": {"tie_word_embeddings": True},
    "qwen3": {"head_dim": 16, "tie_word_embeddings": True},
}


def make_tokenizer():
    tokenizer = Tokenizer(models.BPE())
    bytes_only = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.Split(Regex(SPLIT), "isolated"), bytes_only])
    tokenizer.decoder = decoders.ByteLevel()
    special = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
    trainer = trainers.BpeTrainer(vocab_size=290, special_tokens=special, initial_alphabet=bytes_only.alphabet())
    tokenizer.train_from_iterator(["user", "assistant", "system", "yes", "no", "say", "odd", "even"], trainer)
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, eos_token="<|im_end|>", pad_token="<|endoftext|>", chat_template=TEMPLATE
    )


def make_model(family, own):
    config = transformers.AutoConfig.for_model(
        family, vocab_size=300, num_key_value_heads=2, max_position_embeddings=256, eos_token_id=2, **SHAPE, **own
    )
    model = transformers.AutoModelForCausalLM.from_config(config)
    # Biases and gains too, which would otherwise start at values that hide a mistake.
    for name, weight in model.named_parameters():
        torch.nn.init.normal_(weight, mean=float("norm" in name), std=0.25)
    return model.to(torch.bfloat16)


def write_reference(name, folder):
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    prompt = tokenizer.apply_chat_template(MESSAGES, add_generation_prompt=True, return_dict=True)["input_ids"]
    tensors = {"prompt": torch.tensor(prompt).float(), "logits": model(torch.tensor([prompt])).logits[0].detach()}

    model = get_peft_model(model, LoraConfig(r=3, lora_alpha=6, target_modules=PROJECTIONS))
    factors = [(name, weight) for name, weight in model.named_parameters() if "lora_" in name]
    for _, weight in factors:
        torch.nn.init.normal_(weight, std=0.5 / model.config.hidden_size**0.5)
    for text, weight in REPLIES.items():
        reply = [*tokenizer.encode(text, add_special_tokens=False), tokenizer.eos_token_id]
        logits = model(torch.tensor([prompt + reply])).logits[0, len(prompt) - 1 : -1] / TEMPERATURE
        (weight * torch.nn.functional.cross_entropy(logits, torch.tensor(reply), reduction="sum")).backward()

    def flat(value_of):
        return torch.cat([(value_of(own).T if "lora_B" in name else value_of(own)).flatten() for name, own in factors])

    tensors |= {"adapter": flat(torch.Tensor.detach), "gradient": flat(lambda weight: weight.grad)}
    save_file(tensors, Path(folder) / "reference.safetensors")


if __name__ == "__main__":
    torch.manual_seed(0)
    if sys.argv[1:]:
        write_reference(*sys.argv[1:])
        sys.exit()
    for family, own in FAMILIES.items():
        make_model(family, own).save_pretrained(HERE / family)
        make_tokenizer().save_pretrained(HERE / family)
        write_reference(HERE / family, HERE / family)
