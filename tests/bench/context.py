"""Time two ranks as cp beside one process with two threads, on one sample of 8,192 positions.

    context.py BUILD_FOLDER [--rounds N]

cp splits 4 heads between the ranks; 3 do not divide, so there it splits the queries.
Each side's best round counts.
"""

import argparse
import json
import statistics
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

from speed import run
from workloads import Text

MODELS = {
    "heads": Text("llama", 4096, 256, 2, 4, 1, 8192, steps=5, kv_heads=2, ffn=704),
    "queries": Text("llama", 4096, 192, 2, 3, 1, 8192, steps=5, kv_heads=3, ffn=512),
}


def attention_ms(traces):
    """Give each rank's time in attention and its gradient, with each call at its best step.

    On a shared host one call can take half as long again, on one core and not the other.
    """
    calls, by_rank = defaultdict(list), Counter()
    for trace in traces:
        for event in json.loads(trace.read_text())["traceEvents"]:
            if event["ph"] == "X" and event["name"].split()[0] in ("attention", "attention_grad"):
                calls[event["pid"], event["name"]].append(event["dur"] / 1000)
    for (rank, _), times in calls.items():
        by_rank[rank] += min(times) * len(times) / len(traces)
    return [ms for _, ms in sorted(by_rank.items())]


def time_step(build, w, ranks):
    """Give the median step in ms, and the attention times."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        timed = list(range(w.warmup + 1, w.steps + 1))
        launcher = ["mpirun", "-n", str(ranks)] if ranks > 1 else []
        settings = [f"parallel.cp={ranks}", f"train.threads={2 // ranks}", f"train.trace={timed}"]
        command = [*launcher, build / "apt-train", "-c", w.write_run(folder), "-o", folder]
        run([*command, *(word for setting in settings for word in ("-s", setting))])
        rows = (folder / "metrics.jsonl").read_text().splitlines()[w.warmup :]
        times = attention_ms(list(folder.glob("trace*.json")))
        return statistics.median(json.loads(row)["step_ms"] for row in rows), times


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    print(f"{'split':10}{'alone':>8}{'cp 2':>8}{'speed':>7}{'attention, by rank':>20}{'apart':>7}")
    for name, w in MODELS.items():
        rounds = [
            [time_step(args.build.resolve(), w, n) for n in (1, 2)] for _ in range(args.rounds)
        ]
        (alone, _), (split, times) = (min(side) for side in zip(*rounds, strict=True))
        print(
            f"{name:10}{alone:8.0f}{split:8.0f}{alone / split:7.0%}{times[0]:10.0f}{times[1]:10.0f}"
            f"{max(times) / min(times) - 1:7.1%}",
            flush=True,
        )


if __name__ == "__main__":
    main()
