"""Writes tests/cases/peft: adapters on the models of tests/cases/hf, and what PEFT computes.

B is random, and what trains in full is moved, so that a tensor that is lost shows. Run it from the
top folder, with the names of the cases to write; by default, all.
"""

import shutil
import sys

import peft
import torch
from make_cases import CASES, load, loss_on, read_ids, record_training
from safetensors.torch import load_file, save_file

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
    "qwen2_moe": {"target_modules": "all-linear"},  # which doubles the rank of gate_up_proj
    "qwen3_moe": {
        "target_modules": ["q_proj"],
        "target_parameters": ["mlp.experts.gate_up_proj", "layers.2.mlp.experts.down_proj"],
        "modules_to_save": ["mlp.gate"],
        "use_rslora": True,
    },
    "mixtral": {"target_modules": ["w1", "w2", "w3"]},  # with experts as transformers 4 had them
}


def linear(weight):
    layer = torch.nn.Linear(weight.shape[1], weight.shape[0], bias=False)
    layer.weight.data = weight.data.clone()
    return layer


class UnfusedExperts(torch.nn.ModuleList):
    """Three linear modules for each expert, so that PEFT gives each an adapter of its own."""

    def __init__(self, fused):
        super().__init__()
        for gate_up, down in zip(fused.gate_up_proj, fused.down_proj, strict=True):
            gate, up = gate_up.chunk(2)
            self.append(
                torch.nn.ModuleDict({"w1": linear(gate), "w2": linear(down), "w3": linear(up)})
            )

    def forward(self, x, picks, weights):
        each = torch.stack([e.w2(torch.nn.functional.silu(e.w1(x)) * e.w3(x)) for e in self], 1)
        return (each.take_along_dim(picks[..., None], 1) * weights[..., None]).sum(1)


def rename_as_before(folder, model):
    """Gives the tensors transformers 4's names, and checks that PEFT takes them for the same."""
    path = folder / "adapter_model.safetensors"
    tensors = load_file(path)
    save_file({k.replace(".mlp.", ".block_sparse_moe."): v for k, v in tensors.items()}, path)
    fused = peft.PeftModel.from_pretrained(load(CASES / "hf" / folder.name), folder)
    ids = read_ids("valid.bin")
    assert abs(loss_on(fused, ids, range(4)) - loss_on(model, ids, range(4))) < 1e-5


def main():
    for family in sys.argv[1:] or ADAPTERS:
        options = ADAPTERS[family]
        folder = CASES / "peft" / family
        shutil.rmtree(folder, ignore_errors=True)
        torch.manual_seed(1)
        base = load(CASES / "hf" / family).float()
        for block in base.model.layers if family == "mixtral" else []:
            block.mlp.experts = UnfusedExperts(block.mlp.experts)
        config = peft.LoraConfig(task_type="CAUSAL_LM", r=3, lora_alpha=5, **options)
        model = peft.get_peft_model(base, config)
        for parameter in model.parameters():
            if parameter.requires_grad:
                parameter.data += 0.1 * torch.randn_like(parameter)
        config.base_model_name_or_path = f"../hf/{family}"
        model.save_pretrained(folder)
        (folder / "README.md").unlink()
        if family == "mixtral":
            rename_as_before(folder, model)
        record_training(model.double(), folder)


if __name__ == "__main__":
    main()
