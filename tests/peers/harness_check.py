"""Compares eval's multiple choice with lm-evaluation-harness, on the tests' tiny chat model."""

import argparse
import json
import random
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import datasets
import lm_eval
from lm_eval.api.task import ConfigurableTask
from lm_eval.models.huggingface import HFLM

MODEL = Path(__file__).resolve().parents[1] / "cases/chat/hf"
TOLERANCE = 1e-5  # relative
CONTEXT = 48  # some prompts are longer, and lose their start
WORDS = ["the", "a", "boat", "tide", "gull", "grey", "harbour", "café", "naïve", "12", "7", "☕"]
ENDINGS = ["", "", ":", " ", "\n", " \n ", "\u00a0"]


def draw_questions(count, lead):
    draw = random.Random(1)

    def words(least, most):
        return " ".join(draw.choices(WORDS, k=draw.randint(least, most)))

    rows = []
    for index in range(count):
        choices = [lead + words(1, 4) for _ in range(draw.randint(2, 5))]
        prompt = words(1, 24) + draw.choice(ENDINGS) if index % 20 else ""
        rows.append({"prompt": prompt, "choices": choices, "answer": draw.randrange(len(choices))})
    return rows


def with_begin_token(folder):
    """A copy of the model whose tokenizer puts a token before each text, as Llama's does."""
    shutil.copytree(MODEL, folder)
    token = "<|im_start|>"
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    ids = [added["id"] for added in tokenizer["added_tokens"] if added["content"] == token]
    single = [
        {"SpecialToken": {"id": token, "type_id": 0}},
        {"Sequence": {"id": "A", "type_id": 0}},
    ]
    tokenizer["post_processor"] = {
        "type": "TemplateProcessing",
        "single": single,
        "pair": [*single, {"Sequence": {"id": "B", "type_id": 0}}],
        "special_tokens": {token: {"id": token, "ids": ids, "tokens": [token]}},
    }
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    settings = json.loads((folder / "tokenizer_config.json").read_text())
    (folder / "tokenizer_config.json").write_text(json.dumps({**settings, "bos_token": token}))
    return folder


def by_harness(model, rows, delimiter):
    task = ConfigurableTask(
        config={
            "task": "questions",
            "custom_dataset": lambda **_: {"test": datasets.Dataset.from_list(rows)},
            "test_split": "test",
            "output_type": "multiple_choice",
            "doc_to_text": lambda row: row["prompt"],
            "doc_to_choice": "choices",
            "doc_to_target": "answer",
            "target_delimiter": delimiter,
            "num_fewshot": 0,
            "metric_list": [{"metric": "acc"}, {"metric": "acc_norm"}],
        }
    )
    scorer = HFLM(str(model), device="cpu", dtype="float32", max_length=CONTEXT, batch_size=16)
    found = lm_eval.evaluate(scorer, {"questions": task}, bootstrap_iters=0, log_samples=True)
    samples = sorted(found["samples"]["questions"], key=lambda sample: sample["doc_id"])
    totals = found["results"]["questions"]
    scores = [[score for score, _ in sample["filtered_resps"]] for sample in samples]
    return scores, totals["acc,none"], totals["acc_norm,none"]


def by_us(program, model, rows, folder):
    path = folder / "questions.jsonl"
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    command = [program, "eval", model, f"-sdata.valid={path}", f"-sdata.seq_len={CONTEXT}", "-q"]
    lines = subprocess.check_output([*command, "--rows"], text=True).splitlines()
    totals = json.loads(subprocess.check_output([*command, "--json"]))
    scores = [json.loads(line)["log_probabilities"] for line in lines]
    return scores, totals["accuracy"], totals["accuracy_by_length"]


def compare(name, ours, theirs):
    errors = [
        abs(own / other - 1)
        for own_row, other_row in zip(ours[0], theirs[0], strict=True)
        for own, other in zip(own_row, other_row, strict=True)
    ]
    passed = all(error <= TOLERANCE for error in errors) and ours[1:] == theirs[1:]
    print(
        f"{'ok' if passed else 'FAILED'}: {name}: {len(errors)} choices within {max(errors):.1e}; "
        f"acc and acc_norm {ours[1:]}, and the harness's {theirs[1:]}"
    )
    return passed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program")
    program = parser.parse_args().program
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        cases = [
            ("plain", MODEL, " "),
            ("choices with their own space", MODEL, ""),
            ("a begin token", with_begin_token(folder / "begins"), " "),
        ]
        passed = []
        for title, model, delimiter in cases:
            rows = draw_questions(200, "" if delimiter else " ")
            ours = by_us(program, model, rows, folder)
            passed.append(compare(title, ours, by_harness(model, rows, delimiter)))
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
