"""Real PEFT loads the adapters that apt-train exports, and must get apt-train's loss with them."""

import argparse
import os
import sys
import tempfile
import warnings
from pathlib import Path

import torch
import transformers
from make_cases import CASES, loss_on, read_ids
from make_cases import SEQ_LEN as CASE_LENGTH
from make_cases import load as load_case
from models_check import (
    GPT2,
    SEQ_LEN,
    SMALL_BPE,
    SMOLLM2,
    STEPS,
    TEXT_CHARACTERS,
    Checker,
    chat_sample,
    download,
    load,
    mean_loss,
    split_chats,
    text_samples,
)
from peft import PeftModel
from transformers import PreTrainedTokenizerFast

EXAMPLE = Path(__file__).resolve().parents[2] / "configs/smollm2-lora.cfg"
TEXT = f'train = "text.txt"; valid = "text.txt"; seq_len = {SEQ_LEN};'
SMALL = [  # the shipped model, and the lora and data keys; both heads are tied
    ("gpt2", 'layers = ["block.*.attn.v", "block.0.mlp"]; rank_stabilized = true;', ""),
    ("gpt2", 'train = ["block.*.*.*.bias", "norm"];', ""),
    ("gpt2", 'train = ["block.0.attn.q", "block.1.mlp.up.bias"]; alpha = 2.5;', ""),
    ("llama", 'layers = ["head", "block.1"]; dropout = 0.1;', ""),
    ("llama", 'train = ["embed"];', 'add_tokens = ["<tool>"];'),
]
EXPERTS = [  # a model of tests/cases/hf, and the lora keys
    ("mixtral", "rank = 3; alpha = 5; dropout = 0.1;"),
    ("olmoe", 'rank = 2; rank_stabilized = true; layers = ["block.*.mlp"];'),
    ("qwen2_moe", 'rank = 2; layers = ["block.*.mlp.shared", "block.1.mlp.experts.up"];'),
    ("qwen2_moe", 'rank = 2; train = ["block.*.mlp.router"];'),
    ("qwen3_moe", 'rank = 2; layers = ["block.*.mlp.experts.down", "block.1.mlp"];'),
    ("qwen3_moe", f'load = "{CASES.resolve()}/peft/qwen3_moe";'),
]


def with_adapter(model, folder):
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*(missing adapter keys|fan_in_fan_out|Unexpected)")
        warnings.filterwarnings("ignore", ".*tie_word_embeddings")
        return PeftModel.from_pretrained(model, folder)


def load_adapter(base, folder):
    model, _ = load(base)
    tokenizer = PreTrainedTokenizerFast.from_pretrained(folder)
    if len(tokenizer) > model.config.vocab_size:
        model.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    return with_adapter(model, folder), tokenizer


def check_run(c, what, base, run_file, samples_of, merges=True):
    run = Path(tempfile.mkdtemp(dir=c.scratch))
    before = c.score("-c", run_file)
    c.run("-c", run_file, "-o", run / "run", "-s", "parallel.mp=2", ranks=2)
    ours = c.last_valid_loss(run / "run")
    c.report(
        ours < before - 0.01, f"{what}: the adapter takes the loss from {before:.6f} to {ours:.6f}"
    )
    c.run("export", run / "run", "--to", run / "adapter", "--format", "peft")
    model, tokenizer = load_adapter(base, run / "adapter")
    c.compare_losses(f"{what}, in PEFT", ours, mean_loss(model, samples_of(tokenizer)))
    if merges:
        c.run("export", run / "run", "--to", run / "merged", "--dtype", "f32")
        model, tokenizer = load(run / "merged")
        c.compare_losses(f"{what}, merged", ours, mean_loss(model, samples_of(tokenizer)))


def check_on_text(c, what, base, lora, data="", steps=30, lr=0.01):
    run_file = c.run_file(
        f'model = {{ load = "{base}"; }}; lora = {{ rank = 4; {lora} }};'
        f"data = {{ {TEXT} {data} }};"
        f"train = {{ steps = {steps}; batch = 2; }}; optimizer = {{ lr = {lr}; }};"
    )
    check_run(c, what, base, run_file, lambda t: text_samples(t, c.text), '"head"' not in lora)


def small_base(c, use):
    """It knows only capitals, which leaves an adapter much to learn."""
    if not (c.scratch / use).exists():
        (c.scratch / "capitals.txt").write_text(c.text.upper())
        run_file = c.run_file(
            f'model = {{ use = "{use}"; vars = {{ vocab = "data_vocab"; width = 32; depth = 2;'
            "  heads = 4; ffn = 40; tied = true; }; };"
            f'data = {{ {TEXT} tokenizer = "{SMALL_BPE}"; }};'
            "train = { steps = 30; batch = 4; }; optimizer = { lr = 0.01; };"
        )
        c.run("-c", run_file, "-o", f"{use}-run", "-s", "data.train=capitals.txt")
        c.run("export", f"{use}-run", "--to", use)
    return c.scratch / use


def check_experts(c):
    cases, ids = CASES.resolve() / "hf", read_ids("valid.bin")
    samples = range((len(ids) - 1) // CASE_LENGTH)
    for family, lora in EXPERTS:
        run = Path(tempfile.mkdtemp(dir=c.scratch))
        run_file = c.run_file(
            f'extends = "{cases}/run.cfg"; model = {{ load = "{cases / family}"; }};'
            f'lora = {{ {lora} }}; optimizer = {{ type = "adamw"; }};'
        )
        c.run("-c", run_file, "-o", run / "run", "-s", "parallel.ep=2", ranks=2)
        c.run("export", run / "run", "--to", run / "adapter", "--format", "peft")
        c.run("export", run / "run", "--to", run / "merged", "--dtype", "f32")
        ours = c.last_valid_loss(run / "run")
        for how, model in [
            ("in PEFT", with_adapter(load_case(cases / family), run / "adapter")),
            ("merged", load_case(run / "merged")),
        ]:
            c.compare_losses(f"{family} with {lora}, {how}", ours, loss_on(model, ids, samples))


def check_example(c, instructions):
    base, held_out = download(SMOLLM2), split_chats(c, instructions)
    run_file = c.run_file(
        f'extends = "{EXAMPLE}"; model = {{ load = "{base}"; }};'
        f'data = {{ train = "train.jsonl"; valid = "valid.jsonl"; seq_len = {SEQ_LEN}; }};'
        f"train = {{ steps = {STEPS}; }};"
    )
    check_run(c, SMOLLM2, base, run_file, lambda t: [chat_sample(t, chat) for chat in held_out])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=os.path.abspath)
    parser.add_argument("--text", type=Path, required=True)
    parser.add_argument("--instructions", type=Path, required=True)
    arguments = parser.parse_args()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    with tempfile.TemporaryDirectory() as scratch, torch.no_grad():
        c = Checker(arguments.binary, Path(scratch), arguments.text.read_text()[:TEXT_CHARACTERS])
        for use, lora, data in SMALL:
            check_on_text(c, f"a small {use} with {lora}", small_base(c, use), lora, data)
        check_experts(c)
        check_on_text(c, GPT2, download(GPT2), "alpha = 8;", steps=STEPS, lr=0.001)
        check_example(c, arguments.instructions)
    return 1 if c.failures else 0


if __name__ == "__main__":
    sys.exit(main())
