"""Set the planner's estimates for H100s beside Megatron-LM's weak scaling and torchtitan's Llama.

    scaling.py BUILD_FOLDER

It runs only `apt-train plan`. The table fixes the model, the degrees and the batch, and the planner
chooses the rest.
"""

import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

VOCAB, SEQ_LEN, DP = 131072, 4096, 48

# Name, heads, width, depth, mp, pp, batch, and the published TFLOP/s of each GPU.
ROWS = [
    ("1.7B", 16, 2048, 24, 1, 1, 192, 408.8),
    ("7.1B", 32, 4096, 30, 2, 1, 192, 465.9),
    ("16B", 48, 6144, 32, 4, 1, 192, 489.1),
    ("32B", 56, 7168, 48, 8, 1, 192, 459.6),
    ("70B", 64, 8192, 84, 8, 2, 384, 419.7),
    ("119B", 80, 10240, 92, 8, 4, 768, 420.5),
    ("177B", 96, 12288, 96, 8, 6, 1152, 432.8),
    ("314B", 128, 16384, 96, 8, 8, 1536, 474.4),
    ("462B", 144, 18432, 112, 8, 16, 3072, 459.9),
]


def step_flops(width, depth, batch):
    """As Megatron-LM counted them when the table was made: causal attention in full."""
    return 6 * batch * SEQ_LEN * width * (depth * (12 * width + 2 * SEQ_LEN) + VOCAB)


def planned_for(binary, ranks, settings):
    with tempfile.NamedTemporaryFile("w", suffix=".cfg") as run:
        run.write(settings + 'amp = { level = "O2"; };')
        run.flush()
        command = [binary, "plan", "-c", run.name, "-n", str(ranks), "--json"]
        return json.loads(subprocess.check_output(command))


def compare_with_torchtitan(binary):
    """Llama 3.1 8B under FSDP on eight GPUs, with two samples for each."""
    published = 6667
    settings = """
        model = { use = "llama"; vars = { vocab = 128256; kv_heads = 8; ffn = 14336; }; };
        data = { seq_len = 8192; };
        train = { batch = 16; };
        parallel = { cluster = "h100"; dp = 8; zero = 3; recompute = "auto"; };"""
    planned = planned_for(binary, 8, settings)["tokens_per_s"] / 8
    print(f"torchtitan: {published} tokens/s for each GPU; planned {planned:.0f}", end=", ")
    print(f"{planned / published - 1:+.0%}")


def main():
    binary, errors = Path(sys.argv[1]) / "apt-train", []
    print(f"{'':6}{'published':>10}{'planned':>9}{'error':>7}")
    for name, heads, width, depth, mp, pp, batch, published in ROWS:
        ranks = mp * DP * pp
        settings = f"""
            model = {{ use = "gpt2"; vars = {{ vocab = {VOCAB}; context = {SEQ_LEN};
                       width = {width}; depth = {depth}; heads = {heads}; }}; }};
            data = {{ seq_len = {SEQ_LEN}; }};
            train = {{ batch = {batch}; }};
            parallel = {{ cluster = "h100"; mp = {mp}; pp = {pp};
                          schedule = "auto"; sequence = "auto"; recompute = "auto"; }};"""
        plan = planned_for(binary, ranks, settings)
        planned = step_flops(width, depth, batch) / (plan["step_ms"] / 1000) / ranks / 1e12
        errors.append(planned / published - 1)
        chosen = [plan[key] for key in ("schedule", "chunks", "micro_batches", "zero", "recompute")]
        print(f"{name:6}{published:10.0f}{planned:9.0f}{errors[-1]:+7.0%} ", *chosen, flush=True)
    sizes = [abs(error) for error in errors]
    print(f"median error {statistics.median(sizes):.0%}, largest {max(sizes):.0%}")
    compare_with_torchtitan(binary)


if __name__ == "__main__":
    main()
