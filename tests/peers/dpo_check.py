"""Compares a few steps of DPO with those of TRL's DPOTrainer, from a published model."""

import argparse
import json
import os
import sys
import tempfile
from pathlib import Path

import datasets
import torch
import transformers
from models_check import SMOLLM2, TOLERANCE, Checker, download
from trl import DPOConfig, DPOTrainer

RECIPE = Path(__file__).resolve().parents[2] / "configs/smollm2-dpo.cfg"
STEPS, BATCH, SEQ_LEN, BETA, LR = 4, 2, 24, 0.2, 5e-4
# Relative. In a chat <|im_end|> is an input, and transformers holds that row still, as padding's.
NORM_TOLERANCE = 1e-3
# TRL counts what a template writes after an answer's end token, so this one writes nothing there.
TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
FACTS = [  # the last is cut off
    ("What colour is grass?", "It is green.", "Purple, I think."),
    ("Name a bird.", "A robin.", "I would rather not say."),
    ("What do bees make?", "Honey.", "Milk and cheese."),
    ("Count to twelve.", "1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12.", "No."),
]


def say(role, text):
    return {"role": role, "content": text}


def as_strings(question, good, bad):
    return {"prompt": question, "chosen": f" {good}", "rejected": f" {bad}"}


def as_whole_chats(question, good, bad):
    asked = say("user", question)
    return {"chosen": [asked, say("assistant", good)], "rejected": [asked, say("assistant", bad)]}


class InOrder(DPOTrainer):
    def _get_train_sampler(self, *_):
        return torch.utils.data.SequentialSampler(self.train_dataset)


def their_steps(c, folder, rows):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    tokenizer.chat_template = TEMPLATE
    settings = DPOConfig(
        output_dir=c.scratch / "trl",
        model_init_kwargs={"dtype": torch.float32},
        beta=BETA,
        max_length=SEQ_LEN + 1,
        max_steps=STEPS,
        per_device_train_batch_size=BATCH,
        optim="sgd",
        learning_rate=LR,
        lr_scheduler_type="constant",
        max_grad_norm=1.0,
        use_cpu=True,
        bf16=False,
        gradient_checkpointing=False,
        logging_steps=1,
        save_strategy="no",
        report_to=[],
        disable_tqdm=True,
    )
    data = datasets.Dataset.from_list(rows)
    trainer = InOrder(folder, args=settings, train_dataset=data, processing_class=tokenizer)
    trainer.remove_callback(transformers.PrinterCallback)
    trainer.train()
    return [row for row in trainer.state.log_history if "loss" in row]


def our_steps(c, folder, rows, name):
    (c.scratch / "pairs.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    (c.scratch / "chat.jinja").write_text(TEMPLATE)
    template = "" if "prompt" in rows[0] else 'template = "./chat.jinja";'
    run_file = c.run_file(
        f'extends = "{RECIPE}"; model = {{ load = "{folder}"; }};'
        f'data = {{ train = "pairs.jsonl"; valid = "pairs.jsonl"; seq_len = {SEQ_LEN};'
        f" shuffle = false; {template} }};"
        f"train = {{ steps = {STEPS}; batch = {BATCH}; }}; objective = {{ beta = {BETA}; }};"
        f'optimizer = {{ type = "sgd"; lr = {LR}; warmup = 0; schedule = "constant"; }};'
        'checkpoint = { keep = "none"; };'
    )
    c.run("-c", run_file, "-o", name)
    lines = (c.scratch / name / "metrics.jsonl").read_text().splitlines()
    return [json.loads(line) for line in lines]


def check_steps(c, folder, shape):
    rows = [shape(*fact) for fact in FACTS]
    ours, theirs = our_steps(c, folder, rows, shape.__name__), their_steps(c, folder, rows)
    c.report(len(ours) == len(theirs) == STEPS, f"{STEPS} steps of pairs {shape.__name__}")
    for a, b in zip(ours, theirs, strict=False):
        c.compare_losses(f"step {a['step']}", a["loss"], b["loss"])
        c.report(
            abs(a["grad_norm"] / b["grad_norm"] - 1) <= NORM_TOLERANCE
            and abs(a["reward_margin"] - b["rewards/margins"]) <= 2 * TOLERANCE
            and (a["step"] == 1 or a["reward_accuracy"] == b["rewards/accuracies"]),
            f"step {a['step']}: norm {a['grad_norm']:.4f}, theirs {b['grad_norm']:.4f};"
            f" reward {a['reward_margin']:.6f}, theirs {b['rewards/margins']:.6f};"
            f" accuracy {a['reward_accuracy']}, theirs {b['rewards/accuracies']}",
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=os.path.abspath)
    arguments = parser.parse_args()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    datasets.disable_progress_bars()
    with tempfile.TemporaryDirectory() as scratch:
        c = Checker(arguments.binary, Path(scratch), "")
        for shape in as_strings, as_whole_chats:
            check_steps(c, download(SMOLLM2), shape)
    return 1 if c.failures else 0


if __name__ == "__main__":
    sys.exit(main())
