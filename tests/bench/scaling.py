"""Set the planner's estimates for H100s beside Megatron-LM's, torchtitan's and fms-fsdp's figures.

    scaling.py BUILD_FOLDER

It runs only `apt-train plan`. The table fixes the model, the degrees and the batch, and the planner
chooses the rest.
"""

import json
import re
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

CLUSTERS = Path(__file__).parents[2] / "configs/clusters"
LLAMA_2 = 'model = { use = "llama"; }; data = { seq_len = 4096; };'
LLAMA_3 = """model = { use = "llama"; vars = { vocab = 128256; kv_heads = 8; ffn = 14336; }; };
    data = { seq_len = 8192; };"""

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


def scaled(description, key, factor):
    """The description, with the rate under that key, or each in that group, times the factor."""
    setting = re.search(rf"^{key} = (\{{.*?\}}|.*?);", description, re.M | re.S)[0]
    changed = re.sub(r"[\d.]+e12", lambda rate: f"{float(rate[0]) * factor:e}", setting)
    return description.replace(setting, changed)


def tokens_for_each(binary, description, ranks, settings):
    """Llama at ZeRO 3 in each node, with two samples for each GPU and nothing recomputed."""
    with tempfile.NamedTemporaryFile("w", suffix=".cfg") as cluster:
        cluster.write(description)
        cluster.flush()
        settings += f"""
            train = {{ batch = {2 * ranks}; micro_batches = 1; memory = "96GiB"; }};
            parallel = {{ cluster = "{cluster.name}"; dp = {ranks}; zero = 3; zero_group = 8; }};"""
        return planned_for(binary, ranks, settings)["tokens_per_s"] / ranks


def show(what, planned, published):
    print(f"{what:34}{published:10}{planned:9.0f}{planned / published - 1:+7.0%}", flush=True)


def compare_with_fsdp(binary):
    """An indented row adds a known difference of that run. No rate is fitted to these runs."""
    h100, a100 = ((CLUSTERS / f"{card}.cfg").read_text() for card in ("h100", "a100"))
    print(f"\n{'tokens/s for each GPU':34}{'published':>10}{'planned':>9}{'error':>7}")

    def llama_3(description):
        return tokens_for_each(binary, description, 8, LLAMA_3)

    show("torchtitan, Llama 3.1 8B", llama_3(h100), 6667)
    # Azure's AI benchmarking guide has FlashAttention-2 at 328 TFLOP/s, where h100.cfg has 450.
    flash = scaled(h100, "attention", 328 / 450)
    show("  with FlashAttention-2", llama_3(flash), 6667)
    # It runs every second product again: the keys', attention's output and the MLP's up.
    recomputed = 2 * 32 * 4096 * (1024 + 4096 + 14336)

    def as_torchtitan(speed):
        """With the tensor cores at that share of h100.cfg's rates."""
        card = scaled(flash, "memory_bandwidth", 2.2 / 2.7)  # as torchao gives it for Meta's H100
        card = scaled(scaled(card, "products", speed), "attention", speed)
        return 1 / (1 / llama_3(card) + recomputed / (speed * 680e12))

    show("  and its HBM2e and recomputation", as_torchtitan(1), 6667)
    show("  and products at 60% of the peak", as_torchtitan(0.6 * 989 / 680), 6667)
    show("  or rates at 500 / 700", as_torchtitan(500 / 700), 6667)

    show("fms-fsdp, Llama 2 7B on 96 H100s", tokens_for_each(binary, h100, 96, LLAMA_2), 9600)
    show("  with FlashAttention-2", tokens_for_each(binary, flash, 96, LLAMA_2), 9600)
    show("fms-fsdp, on 128 A100s", tokens_for_each(binary, a100, 128, LLAMA_2), 4550)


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
    compare_with_fsdp(binary)


if __name__ == "__main__":
    main()
