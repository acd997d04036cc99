"""Compare Muon with AdamW on nanoGPT's CPU recipe, for equal steps and for equal time.

    optimizers.py BUILD_FOLDER TINY_SHAKESPEARE RESULTS.json [rates|times]

Results are kept in RESULTS.json, and what it has is not run again. So the rates can be swept on a
busy machine, and the steps timed on a quiet one. Without a stage, it does all and prints the table.
"""

import argparse
import json
import statistics
import tempfile
from pathlib import Path

from speed import run

RATES = {"adamw": (2e-3, 4e-3, 8e-3), "muon": (4e-3, 8e-3, 16e-3, 32e-3)}
STEPS, SWEPT_STEPS = 2000, 500
TIMED_STEPS, ROUNDS = 60, 3
RECIPE = """
model = {{ use = "gpt2"; vars = {{ vocab = "data_vocab"; context = 64; width = 128; depth = 4;
                                   heads = 4; bias = false; tanh_gelu = false; }}; }};
data = {{ train = "{text}"; holdout = 0.1; tokenizer = "chars"; seq_len = 64; }};
train = {{ steps = {steps}; batch = 12; threads = 1; }};
optimizer = {{ type = "{optimizer}"; lr = {rate}; min_lr = {min_rate}; warmup = 100;
               schedule = "cosine"; betas = [0.9, 0.99]; weight_decay = 0.1; clip = 1.0; }};
checkpoint = {{ keep = "none"; }};"""


class Comparison:
    def __init__(self, build, text, results):
        self.program, self.text, self.path = build / "apt-train", text.resolve(), results
        self.results = json.loads(results.read_text()) if results.exists() else {}

    def kept(self, name, compute):
        if name not in self.results:
            self.results[name] = compute()
            self.path.write_text(json.dumps(self.results, indent=2) + "\n")
        return self.results[name]

    def train(self, optimizer, rate, steps, *options):
        """Give the rows of the run's metrics."""
        settings = {"optimizer": optimizer, "rate": rate, "min_rate": rate / 10, "steps": steps}
        with tempfile.TemporaryDirectory() as name:
            run_file = Path(name, "run.cfg")
            run_file.write_text(RECIPE.format(text=self.text, **settings))
            run([self.program, "-c", run_file, "-o", name, *options])
            return [json.loads(row) for row in Path(name, "metrics.jsonl").read_text().splitlines()]

    def loss(self, optimizer, rate, steps):
        return self.kept(
            f"{optimizer} at {rate} for {steps} steps",
            lambda: self.train(optimizer, rate, steps)[-1]["valid_loss"],
        )

    def tuned_rate(self, optimizer):
        return min(RATES[optimizer], key=lambda rate: self.loss(optimizer, rate, SWEPT_STEPS))

    def step_ms(self):
        """By optimizer: the median step of the best round. They take turns."""
        rounds = {optimizer: [] for optimizer in RATES}
        for _ in range(ROUNDS):
            for optimizer, medians in rounds.items():
                rate = RATES[optimizer][1]
                rows = self.train(optimizer, rate, TIMED_STEPS, "-s", "eval.samples=1")
                medians.append(statistics.median(row["step_ms"] for row in rows))
        return {optimizer: min(medians) for optimizer, medians in rounds.items()}


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    for name in ("build", "text", "results"):
        parser.add_argument(name, type=Path)
    parser.add_argument("stage", nargs="?", choices=("rates", "times"))
    args = parser.parse_args()
    comparison = Comparison(args.build.resolve(), args.text, args.results)
    if args.stage != "times":
        rates = {optimizer: comparison.tuned_rate(optimizer) for optimizer in RATES}
    if args.stage != "rates":
        ms = comparison.kept("step_ms", comparison.step_ms)
    if args.stage:
        return
    in_equal_time = int(round(STEPS * ms["adamw"] / ms["muon"], -1))
    print(f"{'':8}{'rate':>8}{'steps':>8}{'ms':>8}{'seconds':>8}{'loss':>8}")
    for optimizer, steps in [("adamw", STEPS), ("muon", STEPS), ("muon", in_equal_time)]:
        rate, step = rates[optimizer], ms[optimizer]
        loss = comparison.loss(optimizer, rate, steps)
        print(f"{optimizer:8}{rate:8}{steps:8}{step:8.1f}{steps * step / 1000:8.0f}{loss:8.3f}")


if __name__ == "__main__":
    main()
