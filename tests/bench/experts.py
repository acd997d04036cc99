"""Time a Mixtral of 8 experts, top 2, beside a dense model and beside transformers, in fp32.

    experts.py path/to/apt-train [--rounds N]

The dense model has the same active parameters. Transformers loads the same folder, must get the
same losses, and runs its experts in a loop and grouped, each also compiled. Its fastest way counts.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import families
import torch
import transformers
from speed import run

FFN, EXPERTS, TOP, BATCH, LENGTH = 768, 8, 2, 8, 256
SIZES = {"vocab_size": 2048, "hidden_size": 384, "num_hidden_layers": 4, "sliding_window": None}
SIZES |= {"num_attention_heads": 6, "num_key_value_heads": 6}
SPARSE = {"intermediate_size": FFN, "num_local_experts": EXPERTS, "num_experts_per_tok": TOP}
WAYS = [(experts, way) for experts in ("eager", "grouped_mm") for way in families.WAYS]


def compare(binary, rounds, sparse, dense):
    families.write_folder(sparse, "mixtral", SIZES | SPARSE, BATCH, LENGTH)
    families.write_folder(dense, "mistral", SIZES | {"intermediate_size": TOP * FFN}, BATCH, LENGTH)
    times = {}
    for _ in range(rounds):
        times.setdefault("dense", []).append(families.time_ours(binary, dense)[0])
        ms, losses = families.time_ours(binary, sparse)
        times.setdefault("experts", []).append(ms)
        for way in WAYS:
            rows, _ = run([sys.executable, __file__, "--peer", sparse, *way])
            ms, theirs = families.summary(rows)
            torch.testing.assert_close(losses, theirs, rtol=1e-4, atol=0)
            times.setdefault("transformers, {} experts, {}".format(*way), []).append(ms)
    for name, ms in times.items():
        print(f"{name:44}{min(ms):8.0f} ms")
    dense_ms, ours, *theirs = map(min, times.values())
    print(f"experts take {ours / dense_ms:.2f} times the dense step,", end=" ")
    print(f"and are {min(theirs) / ours:.2f} times as fast as transformers")


def main():
    transformers.logging.disable_progress_bar()
    if sys.argv[1:2] == ["--peer"]:
        folder, experts, way = sys.argv[2:]
        families.train_peer(Path(folder), way, BATCH, experts_implementation=experts)
        return
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("binary")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as sparse, tempfile.TemporaryDirectory() as dense:
        compare(args.binary, args.rounds, Path(sparse), Path(dense))


if __name__ == "__main__":
    main()
