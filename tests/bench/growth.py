"""Measure what ten times the size costs, in CPU time and in peak memory.

    growth.py BUILD_FOLDER [--rounds N] [PART_OF_A_LABEL...]

Each size's best round counts. Parquet is left out if this Python has no pyarrow.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from growth_inputs import CASES

MOST_GROWTH = 12


def measure(command, folder):
    """Give the CPU seconds and the peak MiB of one run, with no cache or earlier output."""
    for name in ("cache", "out"):
        shutil.rmtree(folder / name, ignore_errors=True)
    environment = {**os.environ, "APT_TRAIN_CACHE": str(folder / "cache"), "OMP_NUM_THREADS": "1"}
    # A child's own peak starts from this Python's; GNU time's child does not.
    timed = ["time", "-o", "peak", "-f", "%M", *command]
    with tempfile.TemporaryFile("w+") as log:
        process = subprocess.Popen(timed, cwd=folder, env=environment, stdout=log, stderr=log)
        _, process.returncode, usage = os.wait4(process.pid, 0)
        if process.returncode:
            log.seek(0)
            sys.exit(f"{' '.join(map(str, command))}\n{log.read()}")
    return usage.ru_utime + usage.ru_stime, int((folder / "peak").read_text()) / 1024


def best_costs(program, write, sizes, rounds):
    """Give the seconds and MiB for each size. The sizes take turns."""
    with tempfile.TemporaryDirectory() as name:
        jobs = []
        for size in sizes:
            folder = Path(name, str(size))
            folder.mkdir()
            jobs.append(([program, *write(program, folder, size)], folder))
        costs = [[measure(*job) for job in jobs] for _ in range(rounds)]
    return [min(tries) for tries in zip(*costs, strict=True)]


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("labels", nargs="*", default=[""])
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_intermixed_args()
    program = args.build.resolve() / "apt-train"
    print(f"{'':32}{'from':>8}{'ms':>7}{'to ms':>7}{'times':>7}{'MiB':>7}{'to MiB':>7}{'times':>7}")
    for label, size, write in CASES:
        if not any(part in label for part in args.labels):
            continue
        small, large = best_costs(program, write, (size, 10 * size), args.rounds)
        slower, larger = large[0] / small[0], large[1] / small[1]
        print(
            f"{label:32}{size:8}{1000 * small[0]:7.0f}{1000 * large[0]:7.0f}{slower:7.1f}"
            f"{small[1]:7.0f}{large[1]:7.0f}{larger:7.1f}",
            f" over {MOST_GROWTH}" if max(slower, larger) > MOST_GROWTH else "",
            flush=True,
        )


if __name__ == "__main__":
    main()
