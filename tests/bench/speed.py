"""Time apt-train beside PyTorch, turn about, and print a row for each workload.

    speed.py BUILD_FOLDER [--rounds N] [WORKLOAD[:dp|:mp|:pp]...] [GPU_WORKLOAD[:alone|:lora]...]

This Python must have PyTorch. Each side's best round counts, and PyTorch's faster mode.
"""

import argparse
import json
import os
import shlex
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from tuning import WITHOUT_PRELOAD
from workloads import WORKLOADS

ON_CPU = [name for name, w in WORKLOADS.items() if w.device == "cpu"]
LAYOUTS = [f"{name}:{layout}" for name in ("tiny", "small") for layout in ("dp", "mp", "pp")]
os.environ.update(OMPI_ALLOW_RUN_AS_ROOT="1", OMPI_ALLOW_RUN_AS_ROOT_CONFIRM="1")


def run(command):
    """Give the command's output, and the peak MiB of its largest process."""
    if command[0] != sys.executable:
        command = [*WITHOUT_PRELOAD, *command]
    with tempfile.TemporaryFile("w+") as log:
        process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, text=True)
        output = process.stdout.read()
        _, process.returncode, usage = os.wait4(process.pid, 0)
        if process.returncode:
            log.seek(0)
            code = os.waitstatus_to_exitcode(process.returncode)
            sys.exit(f"{log.read()}{shlex.join(map(str, command))} ended with status {code}")
    return output, usage.ru_maxrss // 1024


def time_ours(build, w, layout=None, options=()):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        command = [build / "apt-train", "-c", w.write_run(folder), "-o", folder, *options]
        if w.device == "cuda":
            command += ["-s", "amp.level=O2", "-s", f"train.micro_batches={w.micro_batches}"]
        if layout:
            command = ["mpirun", "-n", "2", *command, "-s", f"parallel.{layout}=2"]
        _, mib = run(command)
        rows = (folder / "metrics.jsonl").read_text().splitlines()[w.warmup :]
    return statistics.median(json.loads(row)["step_ms"] for row in rows), mib


def time_peer(name, mode, layout):
    launcher = ["-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]
    peer = [Path(__file__).with_name("peer.py"), name, mode]
    output, mib = run([sys.executable, *([*launcher, *peer, layout] if layout else peer)])
    return float(output), mib


def compare_on_gpu(build, name, variant):
    """A variant, "lora" or "alone", is timed without PyTorch."""
    w = WORKLOADS[name]
    ms, _ = time_ours(build, w, options=["-s", "lora.rank=16"] if variant == "lora" else [])
    tokens = w.batch * w.seq_len / ms * 1000
    print(f"{name:10}{ms:8.1f}   {tokens:,.0f} tokens/s {variant}", flush=True)
    if variant:
        return
    peer_ms, _ = time_peer(name, "compiled", None)
    print(f"{name:10}{ms:8.1f}{peer_ms:9.1f}{peer_ms / ms:9.2f}")


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("cases", nargs="*", default=[*ON_CPU, *LAYOUTS])
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_intermixed_args()
    print(
        f"{'':10}{'ms':>8}{'PyTorch':>9}{'speedup':>9}{'of peak':>9}{'MiB':>7}{'PyTorch':>9}",
        "of one process",
    )
    for case in args.cases:
        name, _, layout = case.partition(":")
        if name not in ON_CPU:
            compare_on_gpu(args.build.resolve(), name, layout)
            continue
        ours, theirs, peaks, alone = [], [], [], []
        for _ in range(args.rounds):
            ours.append(time_ours(args.build.resolve(), WORKLOADS[name], layout))
            alone += [time_ours(args.build.resolve(), WORKLOADS[name])] if layout else []
            theirs += [time_peer(name, mode, layout) for mode in ("eager", "compiled")]
            peaks.append(float(run([args.build.resolve() / "fma-peak"])[0]))
        (ms, mib), (peer_ms, peer_mib) = min(ours), min(theirs)
        share = WORKLOADS[name].flops() / (ms / 1000) / max(peaks)
        row = f"{case:10}{ms:8.1f}{peer_ms:9.1f}{peer_ms / ms:9.2f}{share:9.0%}{mib:7}{peer_mib:9}"
        print(row, f"{min(alone)[0] / ms:8.0%}" if layout else "", flush=True)


if __name__ == "__main__":
    main()
