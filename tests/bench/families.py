"""Time a training step of a Gemma 3 and a Qwen3.5 beside transformers, in fp32, turn about.

    families.py path/to/apt-train [gemma3_text] [qwen3_5_text] [--rounds N]

Each model has about 50M parameters. Both sides load one folder, and must get the same losses.
Transformers runs eagerly and compiled, and its faster way counts.
"""

import argparse
import json
import statistics
import sys
import tempfile
import time
from pathlib import Path

import torch
import transformers
from speed import run
from tuning import keep_freed_pages
from workloads import WARMUP

STEPS, BATCH, LENGTH, LR = 7, 2, 512, 1e-4
COMMON = {"vocab_size": 16384, "hidden_size": 512, "num_hidden_layers": 12, "head_dim": 256}
COMMON |= {"num_attention_heads": 4, "num_key_value_heads": 1, "tie_word_embeddings": True}
FAMILIES = {
    "gemma3_text": {"intermediate_size": 1536, "sliding_window": 128, "pad_token_id": None},
    "qwen3_5_text": {
        "intermediate_size": 1024,
        "linear_num_key_heads": 4,
        "linear_num_value_heads": 8,
    },
}
WAYS = ["eager", "compiled"]


def write_folder(folder, family, settings, batch=BATCH, length=LENGTH):
    """Gives the number of parameters."""
    torch.manual_seed(1)
    config = transformers.AutoConfig.for_model(family, **settings)
    model = transformers.AutoModelForCausalLM.from_config(config)
    model.save_pretrained(folder / "model")
    ids = torch.randint(config.vocab_size, (STEPS * batch * length + 1,), dtype=torch.int16)
    ids.numpy().tofile(folder / "ids.u16")
    (folder / "run.cfg").write_text(f"""
        model = {{ load = "model"; }};
        data = {{ train = "ids.u16"; seq_len = {length}; shuffle = false; }};
        train = {{ steps = {STEPS}; batch = {batch}; device = "cpu"; }};
        optimizer = {{ lr = {LR}; schedule = "constant"; warmup = 0; betas = [0.9, 0.95];
                       weight_decay = 0; clip = 1.0; }};
        checkpoint = {{ keep = "none"; }};""")
    return model.num_parameters()


def train_peer(folder, way, batch=BATCH, **options):
    """Prints a row for each step. Blocks are compiled one by one, so that alike ones share it."""
    keep_freed_pages()
    model = transformers.AutoModelForCausalLM.from_pretrained(
        folder / "model", use_cache=False, **options
    )
    ids = torch.frombuffer(bytearray((folder / "ids.u16").read_bytes()), dtype=torch.int16).long()
    optimizer = torch.optim.AdamW(model.train().parameters(), LR, (0.9, 0.95), 1e-8, 0, fused=True)

    def loss_of(hidden, targets):
        return torch.nn.functional.cross_entropy(model.lm_head(hidden).flatten(0, 1), targets)

    if way == "compiled":
        loss_of = torch.compile(loss_of)
        for block in model.model.layers:
            block.compile()
    for inputs, targets in zip(ids[:-1].chunk(STEPS), ids[1:].chunk(STEPS), strict=True):
        began = time.perf_counter()
        loss = loss_of(model.model(inputs.view(batch, -1)).last_hidden_state, targets)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        print(json.dumps({"loss": loss.item(), "step_ms": 1000 * (time.perf_counter() - began)}))


def summary(lines):
    """Gives the median step in ms, and the losses."""
    rows = [json.loads(line) for line in lines.splitlines()]
    ms = statistics.median(row["step_ms"] for row in rows[WARMUP:])
    return ms, [row["loss"] for row in rows]


def time_ours(binary, folder):
    with tempfile.TemporaryDirectory() as out:
        run([binary, "-c", folder / "run.cfg", "-o", out])
        return summary(Path(out, "metrics.jsonl").read_text())


def compare(args, family, folder):
    parameters = write_folder(folder, family, COMMON | FAMILIES[family])
    ours, theirs = [], {way: [] for way in WAYS}
    for _ in range(args.rounds):
        ours.append(time_ours(args.binary, folder))
        for way in WAYS:
            theirs[way].append(summary(run([sys.executable, __file__, "--peer", folder, way])[0]))
            torch.testing.assert_close(ours[-1][1], theirs[way][-1][1], rtol=1e-4, atol=0)
    ms, eager_ms, compiled_ms = (min(side)[0] for side in (ours, *theirs.values()))
    print(
        f"{family:14}{parameters / 1e6:6.1f}M{ms:8.0f}{eager_ms:8.0f}{compiled_ms:10.0f}"
        f"{min(eager_ms, compiled_ms) / ms:9.2f}",
        flush=True,
    )


def main():
    transformers.logging.disable_progress_bar()
    if sys.argv[1:2] == ["--peer"]:
        train_peer(Path(sys.argv[2]), sys.argv[3])
        return
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("binary")
    parser.add_argument("families", nargs="*", default=list(FAMILIES))
    parser.add_argument("--rounds", type=int, default=2)
    args = parser.parse_intermixed_args()
    print(f"{'':14}{'size':>7}{'ms':>8}{'eager':>8}{'compiled':>10}{'speedup':>9}")
    for family in args.families:
        with tempfile.TemporaryDirectory() as folder:
            compare(args, family, Path(folder))


if __name__ == "__main__":
    main()
