"""Writes tests/cases/hf: a tiny model of each family, and what transformers computes with it.

Weights are large and biases and norms random, so that a swapped, transposed or dropped tensor
shows. Run it from the top folder, with the names of the cases to write; by default, all.
"""

import json
import shutil
import sys
from pathlib import Path
from unittest.mock import patch

import numpy
import torch
import transformers
from safetensors.torch import load_file, save_file

CASES = Path("tests/cases")
PROMPT, NEW_TOKENS = "thequickbrownfoxjumps", 24
SEQ_LEN, BATCH, STEPS, LR = 16, 4, 3, 0.02  # as in run.cfg
MUON = {"lr": 0.01, "weight_decay": 0.5}  # as in muon.cfg
BALANCE = 0.5  # as in balance.cfg
COMMON = {"vocab_size": 257, "bos_token_id": 0, "eos_token_id": 0}
LLAMA_LIKE = {
    "hidden_size": 24,
    "intermediate_size": 20,
    "num_hidden_layers": 2,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "rms_norm_eps": 0.05,
    "max_position_embeddings": 131072,
}
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 50.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 24,
}
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 8}
LONGROPE = {
    "rope_type": "longrope",
    "rope_theta": 50.0,
    "partial_rotary_factor": 0.5,
    "short_factor": [1.0, 1.5],
    "long_factor": [2.0, 7.0],
}
SMALL = LLAMA_LIKE | {"num_hidden_layers": 3, "pad_token_id": None}
WINDOWED = SMALL | {"head_dim": 6, "sliding_window": 5}
MIXED = ["sliding_attention", "sliding_attention", "full_attention"]
GEMMA3 = WINDOWED | {
    "layer_types": MIXED,
    "query_pre_attn_scalar": 11,
    "rope_parameters": {
        "full_attention": {"rope_type": "linear", "factor": 4.0, "rope_theta": 300.0},
        "sliding_attention": {"rope_type": "default", "rope_theta": 20.0},
    },
}
VISION = {
    "hidden_size": 8,
    "intermediate_size": 8,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "image_size": 4,
    "patch_size": 2,
}
QWEN3_5 = SMALL | {
    "head_dim": 8,
    "layer_types": ["linear_attention", "full_attention", "linear_attention"],
    "linear_key_head_dim": 4,
    "linear_value_head_dim": 6,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "rope_parameters": {"rope_theta": 50.0, "partial_rotary_factor": 0.5}
    | {"mrope_section": [1, 1, 0], "mrope_interleaved": True},
}
QWEN_VISION = {"depth": 1, "hidden_size": 8, "intermediate_size": 8, "num_heads": 2}
QWEN_VISION |= {"out_hidden_size": 24, "patch_size": 2, "num_position_embeddings": 4}
SPARSE = LLAMA_LIKE | {"pad_token_id": None, "intermediate_size": 8, "num_experts_per_tok": 2}
QWEN_SPARSE = SPARSE | {"num_experts": 5, "moe_intermediate_size": 6, "num_hidden_layers": 3}
FAMILIES = {
    "gpt2": (
        torch.float32,
        {"n_embd": 12, "n_inner": 20, "n_layer": 2, "n_head": 3, "n_positions": 48}
        | {"layer_norm_epsilon": 0.05, "resid_pdrop": 0.0, "embd_pdrop": 0.0, "attn_pdrop": 0.0},
    ),
    "llama": (
        torch.bfloat16,
        LLAMA_LIKE
        | {"head_dim": 8, "attention_bias": True, "mlp_bias": True, "rope_parameters": LLAMA3_ROPE},
    ),
    "qwen2": (
        torch.float16,
        LLAMA_LIKE | {"tie_word_embeddings": True, "rope_parameters": {"rope_theta": 300.0}},
    ),
    "qwen3": (torch.bfloat16, LLAMA_LIKE | {"head_dim": 6, "tie_word_embeddings": True}),
    "mistral": (torch.bfloat16, WINDOWED),
    "gemma2": (
        torch.bfloat16,
        WINDOWED
        | {"query_pre_attn_scalar": 11, "tie_word_embeddings": False}
        | {"attn_logit_softcapping": 4.0, "final_logit_softcapping": 9.0},
    ),
    "gemma3_text": (torch.bfloat16, GEMMA3 | {"tie_word_embeddings": False}),
    "phi3": (
        torch.bfloat16,
        SMALL
        | {"num_attention_heads": 3, "num_key_value_heads": 1, "sliding_window": 9}
        | {"rope_parameters": LONGROPE, "original_max_position_embeddings": 8}
        | {"max_position_embeddings": 48},
    ),
    "smollm3": (
        torch.bfloat16,
        SMALL | {"no_rope_layers": [1, 0, 1], "tie_word_embeddings": False},
    ),
    "olmo2": (torch.bfloat16, SMALL),
    "olmo3": (
        torch.bfloat16,
        WINDOWED
        | {"layer_types": MIXED}
        | {
            "rope_parameters": {
                "full_attention": YARN | {"rope_theta": 30.0},
                "sliding_attention": {"rope_type": "default", "rope_theta": 30.0},
            }
        },
    ),
    "granite": (
        torch.bfloat16,
        SMALL
        | {"embedding_multiplier": 3.0, "attention_multiplier": 0.2}
        | {"residual_multiplier": 0.4, "logits_scaling": 2.0},
    ),
    "gpt_neox": (
        torch.float16,
        {"hidden_size": 24, "intermediate_size": 20, "num_hidden_layers": 2}
        | {"num_attention_heads": 3, "layer_norm_eps": 0.05}
        | {"rope_parameters": {"rope_theta": 50.0, "partial_rotary_factor": 0.5}},
    ),
    "gemma3": (
        torch.bfloat16,
        {"text_config": GEMMA3, "vision_config": VISION, "mm_tokens_per_image": 1},
    ),
    "qwen3_5": (torch.bfloat16, {"text_config": QWEN3_5, "vision_config": QWEN_VISION}),
    "mistral3": (  # as Mistral Small is once transformers 5 has saved it: tied only in the wrapper
        torch.bfloat16,
        {"text_config": WINDOWED, "vision_config": VISION | {"head_dim": 4}}
        | {"image_token_index": 300, "tie_word_embeddings": False},
    ),
    "mixtral": (torch.bfloat16, SPARSE | {"num_local_experts": 4, "sliding_window": 9}),
    "olmoe": (torch.bfloat16, SPARSE | {"num_experts": 6}),
    "qwen2_moe": (
        torch.bfloat16,
        QWEN_SPARSE | {"shared_expert_intermediate_size": 10, "decoder_sparse_step": 2},
    ),
    "qwen3_moe": (
        torch.bfloat16,
        QWEN_SPARSE | {"num_experts_per_tok": 3, "norm_topk_prob": True, "mlp_only_layers": [1]},
    ),
}
# With full-sized weights their attention is so sharp that rounding grows from step to step.
SHARP = {"mistral", "mistral3", "phi3", "smollm3", "mixtral", "qwen2_moe"}


def auto_class(config):
    is_wrapper = hasattr(config, "vision_config")
    return (
        transformers.AutoModelForImageTextToText
        if is_wrapper
        else transformers.AutoModelForCausalLM
    )


def draw(family, dtype, settings):
    settings = json.loads(json.dumps(settings))  # which transformers changes in place
    settings.get("text_config", settings).update(COMMON)
    config = transformers.AutoConfig.for_model(family, **settings)
    model = auto_class(config).from_config(config)
    for name, parameter in model.named_parameters():
        is_gain = parameter.ndim == 1 and name.endswith("weight") and parameter.any()  # or 1 + w
        parameter.data.normal_(1 if is_gain else 0, 0.3 if parameter.ndim == 1 else 0.5)
        if family in SHARP and "self_attn" in name:
            parameter.data *= 0.5
    head = model.lm_head.weight.data  # under the bytes tokenizer, the model then writes letters
    head[: ord("a")] *= 0.1
    head[ord("z") + 1 :] *= 0.1
    return model.to(dtype)


def imitate_published(family, folder):
    """Gives the files the oddities of those on the hub."""
    weights, config_file = folder / "model.safetensors", folder / "config.json"
    config = json.loads(config_file.read_text())
    if family == "gpt2":
        tensors = {k.removeprefix("transformer."): v for k, v in load_file(weights).items()}
        tensors["h.0.attn.bias"] = torch.ones(1, 1, 4, 4, dtype=torch.bool)
        tensors["h.0.attn.masked_bias"] = torch.tensor(-1e4)
        save_file(tensors, weights, {"format": "pt"})
    if family == "qwen3":
        tensors = load_file(weights)
        tensors["lm_head.weight"] = tensors["model.embed_tokens.weight"].clone()
        save_file(tensors, weights, {"format": "pt"})
    if family == "qwen3_5":
        tensors = load_file(weights) | {"mtp.fc.weight": torch.randn(24, 48).bfloat16()}
        save_file(tensors, weights, {"format": "pt"})
        config["text_config"] |= {"attn_output_gate": True, "full_attention_interval": 2}
        config["text_config"] |= {"mlp_only_layers": [], "mamba_ssm_dtype": "float32"}
        config["text_config"] |= {"mtp_num_hidden_layers": 1, "mtp_use_dedicated_embeddings": False}
        config["vision_config"]["model_type"] = "qwen3_5"
    if family == "llama":
        config["rope_scaling"] = config.pop("rope_parameters")
        config["rope_theta"] = config["rope_scaling"].pop("rope_theta")
    if family == "mistral3":
        config["tie_word_embeddings"] = True
    config_file.write_text(json.dumps(config, indent=2) + "\n")


def load(folder, **options):
    """Only eager attention caps Gemma 2's scores, and only eager experts take float64."""
    config = transformers.AutoConfig.from_pretrained(folder)
    attention = "eager" if config.model_type == "gemma2" else None
    if hasattr(config, "num_experts_per_tok"):
        options["experts_implementation"] = "eager"
    return auto_class(config).from_pretrained(
        folder, dtype=torch.float64, attn_implementation=attention, **options
    )


def loss_on(model, ids, samples):
    rows = torch.stack([ids[i * SEQ_LEN : (i + 1) * SEQ_LEN + 1] for i in samples])
    logits = model(rows[:, :-1]).logits
    return torch.nn.functional.cross_entropy(logits.flatten(0, 1), rows[:, 1:].flatten())


def read_ids(name):
    return torch.tensor(numpy.fromfile(CASES / "llama" / name, "<u2").astype("int64"))


def record_generation(model, folder):
    ids = torch.tensor([list(PROMPT.encode())])
    logits = [round(x, 7) for x in model(ids).logits[0, -1].tolist()]
    text = bytes(model.generate(ids, max_new_tokens=NEW_TOKENS, do_sample=False)[0].tolist())
    expected = {"prompt": PROMPT, "greedy": text.decode("ascii"), "logits": logits}
    (folder / "expected.json").write_text(json.dumps(expected) + "\n")


def sgd(model):
    return [torch.optim.SGD(model.parameters(), LR)]


def matrices_of(name, stack):
    """Each expert's, as parameters that share the stack's memory and its gradient's."""
    rows = stack.shape[1] // (2 if name.endswith("gate_up_proj") else 1)
    matrices = [torch.nn.Parameter(m) for m in stack.data.view(-1, rows, stack.shape[2])]

    def hand_on(_):
        for matrix, gradient in zip(matrices, stack.grad.view(-1, *matrices[0].shape), strict=True):
            matrix.grad = gradient

    stack.register_post_accumulate_grad_hook(hand_on)
    return matrices


def muon(model):
    hidden = [p for name, p in model.named_parameters() if "layers" in name and p.ndim == 2]
    hidden += [m for n, p in model.named_parameters() if p.ndim == 3 for m in matrices_of(n, p)]
    tables = [p for name, p in model.named_parameters() if "layers" not in name and p.ndim == 2]
    vectors = {"params": [p for p in model.parameters() if p.ndim == 1], "weight_decay": 0}
    return [
        torch.optim.Muon(hidden, adjust_lr_fn="match_rms_adamw", **MUON),
        torch.optim.AdamW([{"params": tables}, vectors], betas=(0.9, 0.95), eps=1e-4, **MUON),
    ]


def record_training(model, folder, make_optimizers=sgd, name="expected.jsonl"):
    train, valid, rows = read_ids("train.bin"), read_ids("valid.bin"), []
    trained = [p for p in model.parameters() if p.requires_grad]
    optimizers = make_optimizers(model)
    for step in range(STEPS):
        model.zero_grad()
        loss = loss_on(model, train, range(step * BATCH, (step + 1) * BATCH))
        loss.backward()
        norm = torch.nn.utils.get_total_norm([p.grad for p in trained if p.grad is not None])
        with patch("torch.bfloat16", torch.float64):  # which Muon would iterate in
            for optimizer in optimizers:
                optimizer.step()
        rows.append({"step": step + 1, "loss": loss.item(), "grad_norm": norm.item()})
    rows[-1]["valid_loss"] = loss_on(model, valid, range((len(valid) - 1) // SEQ_LEN)).item()
    (folder / name).write_text("".join(json.dumps(row) + "\n" for row in rows))


def record_balance(model, folder):
    """Examples of different lengths, one at a time. The run file is balance.cfg."""
    ids, rows = read_ids("train.bin"), []
    examples = [ids[20 * i : 20 * i + 2 + i * i % 15] for i in range(STEPS * BATCH)]
    experts, top = model.config.num_experts, model.config.num_experts_per_tok
    for step in range(STEPS):
        batch, loss, balance, counts = examples[step * BATCH : (step + 1) * BATCH], 0, 0, 0
        for example in batch:
            out = model(example[None, :-1], output_router_logits=True)
            probabilities = torch.stack(out.router_logits).softmax(-1)
            picked = torch.nn.functional.one_hot(probabilities.topk(top).indices, experts)
            shares = picked.double().mean((1, 2))
            balance += BALANCE * experts * (shares * probabilities.mean(1)).sum() / BATCH
            loss += torch.nn.functional.cross_entropy(out.logits[0], example[1:], reduction="sum")
            counts += picked.sum((1, 2)).double()
        loss /= sum(len(example) - 1 for example in batch)
        model.zero_grad()
        (loss + balance).backward()
        norm = torch.nn.utils.get_total_norm([p.grad for p in model.parameters()])
        sgd(model)[0].step()
        rows.append(
            {"step": step + 1, "loss": loss.item(), "grad_norm": norm.item()}
            | {"balance_loss": balance.item()}
            | {"busiest_expert": (counts.max() / counts.mean()).item()}
        )
    (folder / "balance.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    lines = [json.dumps({"input_ids": example.tolist()}) + "\n" for example in examples]
    (folder / "examples.jsonl").write_text("".join(lines))


def main():
    for family in sys.argv[1:] or FAMILIES:
        dtype, settings = FAMILIES[family]
        folder = CASES / "hf" / family
        shutil.rmtree(folder, ignore_errors=True)
        torch.manual_seed(1)
        shard_size = "20KB" if family == "llama" else "1GB"
        draw(family, dtype, settings).save_pretrained(
            folder,
            max_shard_size=shard_size,
            save_original_format=family != "olmoe",  # whose experts stay fused
        )
        imitate_published(family, folder)
        record_generation(load(folder), folder)
        record_training(load(folder), folder)
        if family in ("llama", "qwen2", "qwen3_moe"):  # the second's head is tied
            record_training(load(folder), folder, muon, "muon.jsonl")
        if family == "olmoe":
            record_balance(load(folder), folder)


if __name__ == "__main__":
    main()
