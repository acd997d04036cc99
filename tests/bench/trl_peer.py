"""Fine-tune with TRL, and print the mean step in ms, after the warm-up.

trl_peer.py MODEL CHATS padded|padding-free|"one at a time" STEPS BATCH LENGTH RANK

A rank of 0 trains the whole model.
"""

import sys
import tempfile
import time

import datasets
import peft
import torch
import transformers
import trl
from tuning import keep_freed_pages
from workloads import WARMUP


class Clock(transformers.TrainerCallback):
    def __init__(self):
        self.ends = []

    def on_step_end(self, *_, **__):
        self.ends.append(time.perf_counter())


def main():
    model, chats, way = sys.argv[1:4]
    steps, batch, length, rank = map(int, sys.argv[4:])
    at_a_time = 1 if way == "one at a time" else batch
    clock = Clock()
    keep_freed_pages()
    with tempfile.TemporaryDirectory() as folder:
        settings = trl.SFTConfig(
            folder,
            per_device_train_batch_size=at_a_time,
            gradient_accumulation_steps=batch // at_a_time,
            padding_free=way == "padding-free",
            max_length=None if way == "padding-free" else length,
            train_sampling_strategy="sequential",
            max_steps=steps,
            learning_rate=5e-5,
            use_cpu=True,
            bf16=False,
            gradient_checkpointing=False,
            save_strategy="no",
            report_to=[],
            disable_tqdm=True,
        )
        trl.SFTTrainer(
            transformers.AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32),
            settings,
            train_dataset=datasets.Dataset.from_json(chats, cache_dir=folder),
            peft_config=peft.LoraConfig(r=rank, target_modules="all-linear") if rank else None,
            callbacks=[clock],
        ).train()
    print(1000 * (clock.ends[-1] - clock.ends[WARMUP - 1]) / (steps - WARMUP))


if __name__ == "__main__":
    main()
