"""Checks that TensorBoard serves what metrics.jsonl holds, while a run is killed and resumed.

usage: tensorboard_check.py BINARY. TensorBoard has two readers, and both stay up throughout.
"""

import json
import re
import shutil
import subprocess
import sys
import tempfile
import time
import urllib.request
from contextlib import ExitStack, contextmanager
from pathlib import Path

CONFIG = Path(__file__).resolve().parents[1] / "cases/mlp/run.cfg"
SETTINGS = ["train.steps=1000000", "checkpoint.every=300", "checkpoint.keep=all", "eval.every=70"]
TAGS = {"train/loss": "loss", "train/grad_norm": "grad_norm", "valid/loss": "valid_loss"}


@contextmanager
def tensorboard(folder, fast):
    """Gives the server's address."""
    command = [sys.executable, "-m", "tensorboard.main", "--logdir", folder, "--host", "127.0.0.1"]
    command += ["--port", "0", "--load_fast", fast, "--reload_interval", "1"]
    command += ["--samples_per_plugin", "scalars=1000000"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            yield next(m[0] for line in server.stderr if (m := re.search(r"http://127\S+/", line)))
        finally:
            server.terminate()


def served(address, tag):
    try:
        with urllib.request.urlopen(f"{address}data/plugin/scalars/scalars?run=run&tag={tag}") as f:
            return [(step, value) for _, step, value in json.load(f)]
    except OSError:
        return []


def compare(addresses, run):
    rows = [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]
    deadline = time.monotonic() + 60
    for address in addresses:
        for tag, field in TAGS.items():
            expected = [(row["step"], row[field]) for row in rows if field in row]
            if not expected:
                sys.exit(f"the run wrote no {field}")
            while served(address, tag) != expected:
                if time.monotonic() > deadline:
                    sys.exit(f"{address} does not serve the {len(expected)} rows of {tag}")
                time.sleep(0.2)
    print(f"{len(rows)} steps agree")


def main(binary):
    with tempfile.TemporaryDirectory() as folder, ExitStack() as servers:
        run = Path(folder) / "run"
        train = [binary, "-q", "-c", CONFIG, "-o", run, *(f"--set={s}" for s in SETTINGS)]
        subprocess.run([*train, "--stop-at=500"], check=True)
        addresses = [servers.enter_context(tensorboard(folder, fast)) for fast in ("true", "false")]
        compare(addresses, run)

        # As after a crash before step 500 was saved: steps that were served are taken again.
        shutil.rmtree(run / "step-00000500")
        subprocess.run([*train, "--stop-at=430"], check=True)
        compare(addresses, run)

        with subprocess.Popen(train) as job:
            while not (run / "step-00000900").exists() and job.poll() is None:
                time.sleep(0.01)
            job.kill()
        newest = max(int(path.name[5:]) for path in run.glob("step-????????"))
        subprocess.run([*train, f"--stop-at={newest + 100}"], check=True)
        compare(addresses, run)


if __name__ == "__main__":
    main(sys.argv[1])
