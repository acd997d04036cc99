"""Time fine-tuning beside TRL, in fp32, turn about, on the same chats in the same order.

    finetune.py path/to/apt-train [full] [lora] [--chats FILE] [--model FOLDER] [--rounds N]

FILE has JSON lines with a `prompt` and a `completion`, each a list of messages. TRL runs in three
ways; its time is that of the fastest, and its memory that of the smallest.
"""

import argparse
import json
import random
import statistics
import sys
import tempfile
from pathlib import Path

from huggingface_hub import snapshot_download
from speed import run
from workloads import WARMUP

STEPS, BATCH, LENGTH, RANK = 6, 8, 512, 16
WAYS = ["padded", "padding-free", "one at a time"]
JOBS = {"full": [], "lora": ["-s", f"lora.rank={RANK}"]}


def drawn_chats():
    """Lengths are log-normal, as those of instruction data are, with about 130 tokens in a chat."""
    draw = random.Random(0)
    words = ["the", "of", "and", "to", "in", "is", "that", "for", "it", "as", "was", "with"]

    def message(role, median):
        count = min(round(draw.lognormvariate(0, 0.8) * median) + 1, 230)
        return [{"role": role, "content": " ".join(draw.choices(words, k=count))}]

    return "".join(
        json.dumps({"prompt": message("user", 25), "completion": message("assistant", 45)}) + "\n"
        for _ in range(STEPS * BATCH)
    )


def time_ours(args, options):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "run.cfg").write_text(f"""
            model = {{ load = "{args.model}"; }};
            data = {{ train = "{args.chats}"; seq_len = {LENGTH}; shuffle = false; }};
            train = {{ steps = {STEPS}; batch = {BATCH}; device = "cpu"; }};
            optimizer = {{ lr = 5e-5; clip = 1.0; }};
            checkpoint = {{ keep = "none"; }};""")
        _, mib = run([args.binary, "-c", folder / "run.cfg", "-o", folder / "run", *options])
        rows = (folder / "run/metrics.jsonl").read_text().splitlines()[WARMUP:]
    return statistics.mean(json.loads(row)["step_ms"] for row in rows), mib


def time_trl(args, job, way):
    rank = RANK if job == "lora" else 0
    sizes = map(str, [STEPS, BATCH, LENGTH, rank])
    peer = Path(__file__).with_name("trl_peer.py")
    output, mib = run([sys.executable, peer, args.model, args.chats, way, *sizes])
    return float(output.splitlines()[-1]), mib


def compare(args, job):
    ours, theirs, quantized = [], [], []
    for _ in range(args.rounds):
        ours.append(time_ours(args, JOBS[job]))
        if job == "lora":
            quantized.append(time_ours(args, [*JOBS[job], "-s", "model.storage=nf4"]))
        theirs += [time_trl(args, job, way) for way in WAYS]
    (ms, mib), trl_ms, trl_mib = min(ours), *map(min, zip(*theirs, strict=True))
    print(f"{job:10}{ms:8.0f}{trl_ms:8.0f}{trl_ms / ms:9.2f}{mib:7}{trl_mib:7}", flush=True)
    if quantized:
        ms, mib = min(quantized)
        print(f"{'lora, nf4':10}{ms:8.0f}{'':8}{trl_ms / ms:9.2f}{mib:7}", flush=True)


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("binary")
    parser.add_argument("jobs", nargs="*", default=list(JOBS))
    parser.add_argument("--chats", type=lambda name: Path(name).resolve())
    parser.add_argument("--model", type=lambda name: Path(name).resolve())
    parser.add_argument("--rounds", type=int, default=2)
    args = parser.parse_intermixed_args()
    args.model = args.model or snapshot_download(
        "HuggingFaceTB/SmolLM2-135M-Instruct",
        allow_patterns=["*config.json", "tokenizer.json", "model.safetensors"],
    )
    with tempfile.NamedTemporaryFile("w", suffix=".jsonl") as drawn:
        print(drawn_chats(), end="", file=drawn, flush=True)
        args.chats = args.chats or drawn.name
        print(f"{'':10}{'ms':>8}{'TRL':>8}{'speedup':>9}{'MiB':>7}{'TRL':>7}")
        for job in args.jobs:
            compare(args, job)


if __name__ == "__main__":
    main()
