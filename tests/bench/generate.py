#!/usr/bin/env python3
"""Time greedy generation beside transformers, in fp32, turn about.

    generate.py path/to/apt-train [--model FOLDER] [--rounds N]

Prints a JSON line for one prompt and one for sixteen. A rate is the further tokens of a long run
over a short one, by the further time, so that loading and the prompts do not count.
"""

import argparse
import json
import subprocess
import time

import torch
import transformers
from huggingface_hub import snapshot_download
from tuning import WITHOUT_PRELOAD, keep_freed_pages

SHORT, LONG = 4, 132  # far enough apart that the noise of starting up does not count


def prompts(count):
    return [f"{n}, {n + 1}, {n + 2}, {n + 3}, {n + 4}, {n + 5}," for n in range(10, 10 + count)]


def ours(args, count, tokens):
    rows = "".join(json.dumps({"prompt": prompt}) + "\n" for prompt in prompts(count))
    options = ["--prompts", "-", "--temperature", "0", "--tokens", str(tokens)]
    began = time.perf_counter()
    printed = subprocess.check_output(
        [*WITHOUT_PRELOAD, args.binary, "sample", args.model, *options], input=rows, text=True
    )
    seconds = time.perf_counter() - began
    return seconds, [json.loads(line)["completion"] for line in printed.splitlines()]


def theirs(model, tokenizer, count, tokens):
    inputs = tokenizer(prompts(count), return_tensors="pt")
    began = time.perf_counter()
    with torch.inference_mode():
        ids = model.generate(**inputs, do_sample=False, max_new_tokens=tokens)
    seconds = time.perf_counter() - began
    return seconds, tokenizer.batch_decode(ids[:, inputs.input_ids.shape[1] :])


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("binary")
    parser.add_argument("--model")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    keep_freed_pages()
    args.model = args.model or snapshot_download(
        "HuggingFaceTB/SmolLM2-135M-Instruct",
        allow_patterns=["*config.json", "tokenizer.json", "model.safetensors"],
    )
    tokenizer = transformers.AutoTokenizer.from_pretrained(args.model)
    model = transformers.AutoModelForCausalLM.from_pretrained(args.model, dtype=torch.float32)
    for count in (1, 16):
        times = {}
        for _ in range(args.rounds):
            for tokens in (SHORT, LONG):
                mine, peer = ours(args, count, tokens), theirs(model, tokenizer, count, tokens)
                if mine[1] != peer[1]:
                    raise SystemExit(f"the texts differ: {mine[1]} and {peer[1]}")
                times.setdefault(("ours", tokens), []).append(mine[0])
                times.setdefault(("peer", tokens), []).append(peer[0])
        rate, peer_rate = (
            count * (LONG - SHORT) / (min(times[side, LONG]) - min(times[side, SHORT]))
            for side in ("ours", "peer")
        )
        result = {"prompts": count, "tokens_per_s": round(rate, 1), "peer": round(peer_rate, 1)}
        print(json.dumps(result | {"speedup": round(rate / peer_rate, 2)}), flush=True)


if __name__ == "__main__":
    main()
