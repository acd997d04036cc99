"""Count the launches of one micro-batch of the GPU benchmark's GPT-2, on the emulator.

    launches.py BUILD_FOLDER

A call of cuBLASLt or cuDNN counts once, though it may start several kernels.
"""

import dataclasses
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from workloads import WORKLOADS


def count(program, micro_batches):
    """Of a whole run of one step."""
    w = WORKLOADS["gpt2-gpu"]
    w = dataclasses.replace(w, steps=1, batch=w.batch // w.micro_batches * micro_batches)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        command = [program, "-c", w.write_run(folder), "-o", folder, "--quiet"]
        command += ["-s", "amp.level=O2", "-s", f"train.micro_batches={micro_batches}"]
        settings = {"EMULATED_DRY": "1", "EMULATED_TALLY": str(folder / "tally")}
        subprocess.run(command, env=os.environ | settings, check=True)
        rows = (folder / "tally").read_text().splitlines()
    return sum(json.loads(row).get("launches", 0) for row in rows)


if __name__ == "__main__":
    emulated = Path(sys.argv[1]) / "tests/apt-train-emulated"
    print(count(emulated, 3) - count(emulated, 2), "launches for each further micro-batch")
