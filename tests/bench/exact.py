"""Time a step with train.exact beside one without.

    exact.py BUILD_FOLDER [WORKLOAD...] [--rounds N] [--threads N]

The two take turns, and each side's best round counts.
"""

import argparse
from pathlib import Path

from speed import time_ours
from workloads import WORKLOADS

TARGETS = {"tiny": 0.25, "small": 0.10, "gpt2": 0.10, "llama": 0.10}


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("build", type=Path)
    parser.add_argument("workloads", nargs="*", default=list(TARGETS))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--threads", default="auto")
    args = parser.parse_args()

    print(f"{'':8}{'plain ms':>10}{'exact ms':>10}{'cost':>8}{'target':>8}")
    for name in args.workloads:
        times = {"false": [], "true": []}
        for exact in list(times) * args.rounds:
            options = ["-s", f"train.exact={exact}", "-s", f"train.threads={args.threads}"]
            ms, _ = time_ours(args.build.resolve(), WORKLOADS[name], options=options)
            times[exact].append(ms)
        plain, exact = min(times["false"]), min(times["true"])
        cost = exact / plain - 1
        print(f"{name:8}{plain:10.1f}{exact:10.1f}{cost:8.1%}{TARGETS[name]:8.0%}", flush=True)


if __name__ == "__main__":
    main()
