"""Count the launches and bytes of one micro-batch of the GPU benchmark's GPT-2, on the emulator.

    launches.py BUILD_FOLDER

Both are the difference between a step of two micro-batches and a step of one. A call of cuBLASLt or
cuDNN is one launch, though it may start several kernels. The bytes are those of all other kernels
and of copies, in whole pages. They are measured on one sample, on that share of an H100's
multiprocessors, and multiplied by the samples, so what does not grow with those is overcounted.
"""

import dataclasses
import json
import math
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from workloads import WORKLOADS

MOST_LAUNCHES, MOST_GIGABYTES, PROCESSORS = 400, 34, 132


def count(program, what, samples, micro_batches, settings):
    """Of a whole run of one step."""
    w = dataclasses.replace(WORKLOADS["gpt2-gpu"], steps=1, batch=samples * micro_batches)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        command = [program, "-c", w.write_run(folder), "-o", folder, "--quiet"]
        for key in ("amp.level=O2", "optimizer.type=sgd", f"train.micro_batches={micro_batches}"):
            command += ["-s", key]
        dry = {"EMULATED_DRY": "1", "EMULATED_TALLY": str(folder / "tally")}
        subprocess.run(command, env=os.environ | dry | settings, check=True)
        rows = (folder / "tally").read_text().splitlines()
    return sum(json.loads(row).get(what, 0) for row in rows)


def of_further(program, what, samples, settings):
    return count(program, what, samples, 2, settings) - count(program, what, samples, 1, settings)


def main():
    emulated, w = Path(sys.argv[1]) / "tests/apt-train-emulated", WORKLOADS["gpt2-gpu"]
    samples = w.batch // w.micro_batches
    launches = of_further(emulated, "launches", samples, {"EMULATED_PROCESSORS": str(PROCESSORS)})
    print(f"{launches} launches for each further micro-batch, of at most {MOST_LAUNCHES}")
    share = {"EMULATED_METER": "1", "EMULATED_PROCESSORS": str(math.ceil(PROCESSORS / samples))}
    gigabytes = of_further(emulated, "bytes", 1, share) * samples / 1e9
    print(f"{gigabytes:.1f} GB outside the products and attention, of at most {MOST_GIGABYTES}")
    if not (0 < launches <= MOST_LAUNCHES and 0 < gigabytes <= MOST_GIGABYTES):
        sys.exit("that is outside the limits")


if __name__ == "__main__":
    main()
