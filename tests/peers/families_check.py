"""Transformers loads each family's export, and must get apt-train's loss and greedy text.

The models are small and random, with windows far shorter than the samples and the greedy text.
"""

import argparse
import json
import os
import sys
import tempfile
import warnings
from pathlib import Path

import torch
import transformers
from make_cases import FAMILIES, LONGROPE, MIXED, QWEN3_5, SMALL, VISION, WINDOWED, YARN, draw, load
from models_check import SEQ_LEN, Checker, mean_loss
from peft import PeftModel
from safetensors.torch import load_file

PROMPT, GREEDY_TOKENS = "thequickbrown", 30
TEXT = "thequickbrownfoxjumpsoverthelazydog" * 8 + "packmyboxwithfivedozenliquorjugs" * 8
DATA = (
    'data = { train = "text.txt"; valid = "text.txt"; tokenizer = "bytes";'
    f"  seq_len = {SEQ_LEN}; }}; parallel = {{ mp = 2; }};"
)
OWN_ROPES = {
    "full_attention": {"rope_type": "default", "rope_theta": 300.0},
    "sliding_attention": YARN | {"rope_theta": 20.0},
}
LOADED = [(family, settings) for family, (_, settings) in FAMILIES.items()] + [
    ("qwen2", WINDOWED | {"use_sliding_window": True, "max_window_layers": 1}),
    ("qwen3", WINDOWED | {"use_sliding_window": True, "layer_types": MIXED}),
    ("ministral", WINDOWED | {"layer_types": MIXED}),
    ("smollm3", WINDOWED | {"use_sliding_window": True, "no_rope_layer_interval": 2}),
    ("olmo3", WINDOWED | {"layer_types": MIXED, "rope_parameters": OWN_ROPES}),
    (
        "phi3",
        SMALL | {"num_attention_heads": 3, "num_key_value_heads": 3, "rope_parameters": LONGROPE},
    ),
    (
        "gpt_neox",
        FAMILIES["gpt_neox"][1] | {"use_parallel_residual": False, "attention_bias": False},
    ),
    ("mistral3", {"text_config": WINDOWED, "vision_config": VISION | {"head_dim": 4}}),
    ("qwen3_5_text", QWEN3_5),
]
ADAPTED = ["phi3", "gpt_neox", "gemma3", "qwen3_5", "mixtral", "qwen3_moe"]
GROUPED = "kv_heads = 2; head_size = 8;"
FROM_SCRATCH = [  # the shipped model, its vars, and the model_type that it must export as
    ("llama", GROUPED + "window = 5;", "mistral"),
    ("llama", GROUPED + 'window = 5; sliding = "index != 1";', "mistral"),
    ("llama", GROUPED + 'window = 5; sliding = "index == 1"; qk_norm = true;', "qwen3"),
    ("llama", GROUPED + 'roped = "index != 1";', "smollm3"),
    ("llama", GROUPED + "rotary_share = 0.5; window = 5;", "phi3"),
    ("gemma2", GROUPED + "window = 5;", "gemma2"),
    ("gemma3", GROUPED + "window = 5; window_period = 2; logit_softcap = 9;", "gemma3_text"),
    ("olmo", GROUPED, "olmo2"),
    ("olmo", GROUPED + "window = 5; local_theta = 20;", "olmo3"),
    ("granite", GROUPED, "granite"),
    ("gpt_neox", "tied = true;", "gpt_neox"),
    ("moe", GROUPED + "experts = 4; balance = 0.01;", "mixtral"),
    ("moe", GROUPED + 'qk_norm = true; expert_ffn = 8; dense = "index == 1";', "qwen3_moe"),
    ("moe", "qk_norm = true; norm_each_head = false; renormalize = false;", "olmoe"),
    ("moe", GROUPED + "qkv_bias = true; shared_ffn = 12; shared_gate = true;", "qwen2_moe"),
]


def their_loss(model):
    ids = list(TEXT.encode())
    starts = range(0, len(ids) - SEQ_LEN, SEQ_LEN)
    return mean_loss(model, [(ids[at : at + SEQ_LEN + 1], 1) for at in starts])


def train(c, model_keys, more):
    """Gives the folder that holds the run."""
    folder = Path(tempfile.mkdtemp(dir=c.scratch))
    c.run(
        "-c",
        c.run_file(f"model = {{ {model_keys} }}; {DATA} {more}"),
        "-o",
        folder / "run",
        ranks=2,
    )
    return folder


def check_export(c, what, folder):
    c.run("export", folder / "run", "--to", folder / "export", "--dtype", "f32")
    model, found = load(folder / "export", output_loading_info=True)
    c.report(
        not any(found.values()),
        f"{what}: loads as {type(model).__name__} {found if any(found.values()) else 'as it is'}",
    )
    c.compare_losses(what, c.last_valid_loss(folder / "run"), their_loss(model))

    ids = torch.tensor([list(PROMPT.encode())])
    out = model.generate(ids, max_new_tokens=GREEDY_TOKENS, do_sample=False)[0].tolist()
    theirs = "".join(map(chr, out))
    options = ["--prompt", PROMPT, "--tokens", GREEDY_TOKENS, "--temperature", 0]
    ours = c.run("sample", folder / "run", *options).removesuffix("\n")
    c.report(
        ours == theirs and len(out) == len(PROMPT) + GREEDY_TOKENS,
        f"{what}: greedy text {ours!r}" + ("" if ours == theirs else f", theirs {theirs!r}"),
    )


def check_carried(c, what, base, export):
    before, after = (load_file(folder / "model.safetensors") for folder in (base, export))
    others = [name for name in before if "language_model" not in name and "lm_head" not in name]
    kept = before.keys() == after.keys() and all(before[n].equal(after[n]) for n in others)
    c.report(kept and len(others) > 0, f"{what}: {len(others)} other tensors are as they were")


def check_adapter(c, family, base):
    what = f"{family} with LoRA"
    more = "lora = { rank = 2; }; train = { steps = 4; batch = 2; }; optimizer = { lr = 0.02; };"
    folder = train(c, f'load = "{base}";', more)
    c.run("export", folder / "run", "--to", folder / "adapter", "--format", "peft")
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*(missing adapter keys|Unexpected)")
        model = PeftModel.from_pretrained(load(base), folder / "adapter")
    c.compare_losses(f"{what}, in PEFT", c.last_valid_loss(folder / "run"), their_loss(model))
    check_export(c, f"{what}, merged", folder)


def check_fused(c, family, base):
    fused = Path(tempfile.mkdtemp(dir=c.scratch))
    load(base).float().save_pretrained(fused, save_original_format=False)
    is_fused = any("gate_up_proj" in name for name in load_file(fused / "model.safetensors"))
    c.report(is_fused, f"{family}: transformers saves fused experts")
    ours = c.score(fused, "-c", "run.cfg", "-s", "parallel.mp=1")
    c.compare_losses(f"{family} with fused experts", ours, their_loss(load(base)))


def check_loaded(c, family, settings):
    base = Path(tempfile.mkdtemp(dir=c.scratch))
    torch.manual_seed(1)
    draw(
        family, torch.float32, settings | ({"n_positions": SEQ_LEN} if family == "gpt2" else {})
    ).save_pretrained(base)
    more = 'train = { steps = 2; batch = 2; }; optimizer = { type = "sgd"; lr = 0.02; };'
    folder = train(c, f'load = "{base}";', more)
    c.compare_losses(
        f"{family} as loaded",
        c.score("-c", "run.cfg", "-s", "parallel.mp=1"),
        their_loss(load(base)),
    )
    check_export(c, family, folder)
    if "vision_config" in settings:
        check_carried(c, family, base, folder / "export")
    if "num_experts_per_tok" in settings:
        check_fused(c, family, base)
    if family in ADAPTED:
        check_adapter(c, family, base)


def check_from_scratch(c, use, variables, model_type):
    sizes = "vocab = 256; width = 32; depth = 4; heads = 4; ffn = 40;"
    more = "train = { steps = 30; batch = 2; }; optimizer = { lr = 0.01; };"
    folder = train(c, f'use = "{use}"; vars = {{ {sizes} {variables} }};', more)
    check_export(c, f"{model_type} from scratch", folder)
    found = json.loads((folder / "export/config.json").read_text())["model_type"]
    c.report(found == model_type, f"{model_type} from scratch: exports as {found}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=os.path.abspath)
    parser.add_argument("families", nargs="*", help="model types; by default, all")
    args = parser.parse_args()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    with tempfile.TemporaryDirectory() as scratch, torch.no_grad():
        c = Checker(args.binary, Path(scratch), TEXT)
        for family, settings in LOADED:
            if family in (args.families or [family]):
                check_loaded(c, family, settings)
        for use, variables, model_type in FROM_SCRATCH:
            if model_type in (args.families or [model_type]):
                check_from_scratch(c, use, variables, model_type)
    return 1 if c.failures else 0


if __name__ == "__main__":
    sys.exit(main())
