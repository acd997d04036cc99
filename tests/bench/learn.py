#!/usr/bin/env python3
"""Learn a byte-level BPE beside the tokenizers library's trainer, turn about.

    learn.py path/to/apt-train TEXT... [--size N] [--rounds N]

Prints a JSON line for each text. Both sides read the same rows, of 64 lines each, and every tenth
is held out. The library gets them from memory and writes nothing, while apt-train's time is that of
the whole command. It fails unless ours compresses within 1%, and the library and transformers get
apt-train's ids from its folder.
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tokenizers import Tokenizer, models, pre_tokenizers, trainers
from transformers import AutoTokenizer

END = "<|endoftext|>"


def clocks():
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return time.perf_counter(), sum(usage.ru_utime + usage.ru_stime for usage in usages)


def timed(work, *arguments):
    began = clocks()
    result = work(*arguments)
    return [end - start for start, end in zip(began, clocks(), strict=True)], result


def theirs(rows, size):
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    trainer = trainers.BpeTrainer(
        vocab_size=size,
        special_tokens=[END],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(rows, trainer)
    return tokenizer


def write_rows(path, rows):
    path.write_text("".join(json.dumps({"text": row}) + "\n" for row in rows))
    return path


def merges(tokenizer):
    return json.loads(tokenizer.to_str())["model"]["merges"]


def check_readers(binary, folder, path, rows):
    """Gives the folder as the library reads it, and the rows' length in its tokens."""
    printed = subprocess.check_output([binary, "tokenize", "--tokenizer", folder, path, "--ids"])
    ids = [json.loads(line) for line in printed.splitlines()]
    library = Tokenizer.from_file(str(folder / "tokenizer.json"))
    wrapped = AutoTokenizer.from_pretrained(folder)
    if not ids == [row.ids for row in library.encode_batch(rows)] == wrapped(rows).input_ids:
        sys.exit("the library or transformers gets other ids")
    if wrapped.batch_decode(ids) != rows or wrapped.eos_token_id != len(wrapped) - 1:
        sys.exit("transformers decodes otherwise, or has another end token")
    return library, sum(map(len, ids))


def compare(args, text, scratch):
    lines = text.read_text(errors="replace").replace(END, "").splitlines(keepends=True)
    rows = ["".join(lines[at : at + 64]) for at in range(0, len(lines), 64)]
    held_out = rows[::10]
    del rows[::10]
    path = write_rows(scratch / "rows.jsonl", rows)
    our_times, their_times = [], []
    for turn in range(args.rounds):
        folder = scratch / str(turn)
        command = [args.binary, "tokenize", "-q", "--learn", str(args.size), path, "--to", folder]
        our_times.append(timed(subprocess.check_call, command)[0])
        seconds, trained = timed(theirs, rows, args.size)
        their_times.append(seconds)
    path = write_rows(scratch / "held_out.jsonl", held_out)
    learned, length = check_readers(args.binary, folder, path, held_out)
    return {
        "text": text.name,
        "megabytes": round(sum(len(row.encode()) for row in rows) / 1e6, 1),
        "size": learned.get_vocab_size(),
        "same_merges": merges(learned) == merges(trained),
        "length_ratio": length / sum(map(len, trained.encode_batch(held_out))),
        "seconds": [round(min(times)[0], 3) for times in (our_times, their_times)],
        "cpu_seconds": [round(min(times)[1], 3) for times in (our_times, their_times)],
        "speedup": round(min(their_times)[0] / min(our_times)[0], 1),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("binary")
    parser.add_argument("texts", nargs="+", type=Path)
    parser.add_argument("--size", type=int, default=8000)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    for text in args.texts:
        with tempfile.TemporaryDirectory() as scratch:
            result = compare(args, text, Path(scratch))
        print(json.dumps(result), flush=True)
        if not result["length_ratio"] <= 1.01:
            sys.exit("ours gives over 1% more tokens")


if __name__ == "__main__":
    main()
