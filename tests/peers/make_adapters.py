"""Writes tests/cases/peft: adapters on the models of tests/cases/hf, and what PEFT computes.

B is random, and what trains in full is moved, so that a tensor that is lost shows. Run it from the
top folder, with the names of the cases to write; by default, all.
"""

import shutil
import sys

import peft
import torch
from make_cases import CASES, load, record_training

ADAPTERS = {
    "gpt2": {"target_modules": "all-linear", "use_rslora": True, "bias": "lora_only"},
    "llama": {
        "target_modules": r".*\.(k|o|gate|down)_proj|lm_head",
        "exclude_modules": ["layers.0.mlp.down_proj"],
        "modules_to_save": ["post_attention_layernorm"],
    },
    "qwen2": {  # its head is tied, until PEFT trains a copy of the embedding
        "target_modules": ["q_proj", "v_proj"],
        "layers_to_transform": [1],
        "modules_to_save": ["embed_tokens"],
    },
    "gpt_neox": {"target_modules": ["query_key_value", "lm_head"]},
    "gemma3": {  # the vision tower has a q_proj too
        "target_modules": ["q_proj", "down_proj"],
        "modules_to_save": ["k_norm"],
    },
}


def main():
    for family in sys.argv[1:] or ADAPTERS:
        options = ADAPTERS[family]
        folder = CASES / "peft" / family
        shutil.rmtree(folder, ignore_errors=True)
        torch.manual_seed(1)
        base = load(CASES / "hf" / family).float()
        config = peft.LoraConfig(task_type="CAUSAL_LM", r=3, lora_alpha=5, **options)
        model = peft.get_peft_model(base, config)
        for parameter in model.parameters():
            if parameter.requires_grad:
                parameter.data += 0.1 * torch.randn_like(parameter)
        config.base_model_name_or_path = f"../hf/{family}"
        model.save_pretrained(folder)
        (folder / "README.md").unlink()
        record_training(model.double(), folder)


if __name__ == "__main__":
    main()
