"""Compares apt-train with transformers: on published models, and on what apt-train exports."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
import transformers
from huggingface_hub import snapshot_download
from transformers import AutoModelForCausalLM, AutoTokenizer, PreTrainedTokenizerFast

GPT2, SMOLLM2 = "openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"
FINETUNE = Path(__file__).resolve().parents[2] / "configs/smollm2-finetune.cfg"
TOLERANCE = 1e-4  # of a loss
SEQ_LEN, TEXT_CHARACTERS, GREEDY_TOKENS, HELD_OUT, STEPS = 128, 3000, 50, 16, 6
ENVIRONMENT = os.environ | {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
LLAMA = "width = 32; depth = 2; heads = 4; kv_heads = 2; ffn = 40;"
LLAMA3_SCALING = (
    'scaling = { rope_type = "llama3"; factor = 8; low_freq_factor = 1; high_freq_factor = 4;'
    " original_max_position_embeddings = 32; };"
)
DYNAMIC_SCALING = (
    f'scaling = {{ rope_type = "dynamic"; factor = 4; max_position_embeddings = {SEQ_LEN}; }};'
)
YARN_SCALING = (
    'scaling = { rope_type = "yarn"; factor = 4; original_max_position_embeddings = 32;'
    " mscale = 3; mscale_all_dim = 0.5; beta_fast = 2; truncate = false; };"
)
ADDED_TOKENS = ["<tool>", "</tool>"]
SMALL_BPE = Path(__file__).resolve().parents[1] / "cases/tokenizer/tokenizer.json"
FROM_SCRATCH = [  # the shipped model, the tokenizer and the vars
    ("gpt2", "chars", 'context = "seq_len"; width = 32; depth = 2; heads = 4; bias = false;'),
    ("llama", "bytes", LLAMA + LLAMA3_SCALING),
    ("llama", "bytes", LLAMA + DYNAMIC_SCALING),
    ("llama", "bytes", LLAMA + YARN_SCALING),
    ("llama", "bytes", LLAMA + "qkv_bias = true; theta = 50;"),
    ("llama", "chars", LLAMA + "qk_norm = true; tied = true; head_size = 16;"),
    ("llama", SMALL_BPE, LLAMA + "qk_norm = true;"),
]


class Checker:
    def __init__(self, binary, scratch, text):
        self.binary, self.scratch, self.failures = binary, scratch, 0
        self.text = text
        (scratch / "text.txt").write_text(text)

    def run(self, *words, ranks=1):
        launcher = ["mpirun", "--oversubscribe", "--bind-to", "none", "-n", ranks]
        command = [*(launcher if ranks > 1 else []), self.binary, *words]
        done = subprocess.run(
            [str(word) for word in command],
            cwd=self.scratch,
            env=ENVIRONMENT,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        if done.returncode != 0:
            sys.exit(f"{command} exits with {done.returncode}:\n{done.stderr}")
        return done.stdout

    def report(self, passed, line):
        self.failures += not passed
        print("ok  " if passed else "FAIL", line, flush=True)

    def compare_losses(self, what, ours, theirs):
        gap = abs(ours - theirs)
        self.report(
            gap <= TOLERANCE, f"{what}: loss {ours:.6f}, theirs {theirs:.6f}, {gap:.0e} off"
        )

    def run_file(self, text):
        (self.scratch / "run.cfg").write_text(text)
        return "run.cfg"

    def score(self, *words):
        return json.loads(self.run("eval", *words, "--json"))["valid_loss"]

    def last_valid_loss(self, run):
        rows = (self.scratch / run / "metrics.jsonl").read_text().splitlines()
        return json.loads(rows[-1])["valid_loss"]


def download(name):
    patterns = ["*.json", "*.jinja", "merges.txt", "model.safetensors"]
    return snapshot_download(name, allow_patterns=patterns, ignore_patterns=["*/*"])


def load(folder):
    model, found = AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, output_loading_info=True
    )
    if any(found.values()):
        sys.exit(f"{folder} does not load as it is: {found}")
    AutoTokenizer.from_pretrained(folder)  # must load, but may swap the file's rules for its own
    return model, PreTrainedTokenizerFast.from_pretrained(folder)


def mean_loss(model, samples):
    """Each sample is its ids, and the index of the first that is a target."""
    total = count = 0
    for ids, first in samples:
        if first < len(ids):
            logits = model(torch.tensor([ids[:-1]])).logits[0, first - 1 :]
            targets = torch.tensor(ids[first:])
            total += torch.nn.functional.cross_entropy(logits, targets, reduction="sum").item()
            count += len(targets)
    return total / count


def text_samples(tokenizer, text):
    ids = tokenizer(text)["input_ids"]
    return [(ids[at : at + SEQ_LEN + 1], 1) for at in range(0, len(ids) - SEQ_LEN, SEQ_LEN)]


def chat_ids(tokenizer, messages, **options):
    return tokenizer.apply_chat_template(messages, return_dict=True, **options)["input_ids"]


def chat_sample(tokenizer, messages):
    """The answer counts as far as its end token."""
    first = len(chat_ids(tokenizer, messages[:-1], add_generation_prompt=True))
    ids = chat_ids(tokenizer, messages)
    return ids[: min(ids.index(tokenizer.eos_token_id, first), SEQ_LEN) + 1], first


def check_greedy(c, what, folder, model, tokenizer, prompt, chat=False):
    if chat:
        ids = chat_ids(tokenizer, [{"role": "user", "content": prompt}], add_generation_prompt=True)
    else:
        ids = tokenizer(prompt)["input_ids"]
    out = model.generate(torch.tensor([ids]), max_new_tokens=GREEDY_TOKENS, do_sample=False)
    new = [token for token in out[0, len(ids) :].tolist() if token != tokenizer.eos_token_id]
    theirs = ("" if chat else prompt) + tokenizer.decode(new, clean_up_tokenization_spaces=False)
    options = ["--tokens", GREEDY_TOKENS, "--temperature", 0, *(["--chat"] if chat else [])]
    ours = c.run("sample", folder, "--prompt", prompt, *options).removesuffix("\n")
    verdict = "the same" if ours == theirs else f"{ours!r}, theirs {theirs!r}"
    c.report(ours == theirs, f"{what}: {len(new)} greedy tokens are {verdict}")


def check_published(c, name, prompt, chat):
    folder = download(name)
    model, tokenizer = load(folder)
    run_file = c.run_file(
        f'model = {{ load = "{folder}"; }}; train = {{ batch = 4; }};'
        f'data = {{ valid = "text.txt"; seq_len = {SEQ_LEN}; }};'
    )
    theirs = mean_loss(model, text_samples(tokenizer, c.text))
    c.compare_losses(name, c.score("-c", run_file), theirs)
    check_greedy(c, name, folder, model, tokenizer, prompt, chat)


def check_from_scratch(c, index, use, kind, variables):
    run_file = c.run_file(
        f'model = {{ use = "{use}"; vars = {{ vocab = "data_vocab"; {variables} }}; }};'
        f'data = {{ train = "text.txt"; valid = "text.txt"; tokenizer = "{kind}";'
        f"  seq_len = {SEQ_LEN}; }};"
        "train = { steps = 40; batch = 4; }; optimizer = { lr = 0.01; }; parallel = { mp = 2; };"
    )
    run, folder = f"run-{index}", c.scratch / f"export-{index}"
    c.run("-c", run_file, "-o", run, ranks=2)
    c.run("export", run, "--to", folder)
    model, tokenizer = load(folder)
    what = f"{type(model).__name__} from scratch, on {kind}"
    automatic = AutoTokenizer.from_pretrained(folder)
    c.report(automatic(c.text).input_ids == tokenizer(c.text).input_ids, f"{what}: the same ids")
    theirs = mean_loss(model, text_samples(tokenizer, c.text))
    c.compare_losses(what, c.last_valid_loss(run), theirs)
    check_greedy(c, what, run, model, tokenizer, c.text[:12])


def check_added_tokens(c, folder):
    """Transformers grows the model here too, and its new rows are set to the mean of the old."""
    model, tokenizer = load(folder)
    old = len(tokenizer)
    tokenizer.add_tokens(ADDED_TOKENS, special_tokens=True)
    model.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    for table in model.get_input_embeddings(), model.get_output_embeddings():
        table.weight[old:] = table.weight[:old].mean(0)
    text = c.text.replace(",", ADDED_TOKENS[0]).replace(".", ADDED_TOKENS[1])
    (c.scratch / "added.txt").write_text(text)
    run_file = c.run_file(
        f'model = {{ load = "{folder}"; }}; train = {{ steps = 10; batch = 4; }};'
        f'data = {{ train = "added.txt"; valid = "added.txt"; seq_len = {SEQ_LEN};'
        f"  add_tokens = {json.dumps(ADDED_TOKENS)}; }}; optimizer = {{ lr = 0.01; }};"
    )
    theirs = mean_loss(model, text_samples(tokenizer, text))
    c.compare_losses("with added tokens", c.score("-c", run_file), theirs)
    c.run("-c", run_file, "-o", "added", "-s", "parallel.mp=2", ranks=2)
    c.run("export", "added", "--to", "added-export")
    model, tokenizer = load(c.scratch / "added-export")
    theirs = mean_loss(model, text_samples(tokenizer, text))
    c.compare_losses("trained with added tokens", c.last_valid_loss("added"), theirs)


def messages_of(row):
    if "messages" in row:
        return row["messages"]
    example = row["instances"][0]
    question = "\n\n".join(filter(None, [row["instruction"], example["input"]]))
    answer = example["output"]
    return [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]


def split_chats(c, instructions):
    """Writes train.jsonl and valid.jsonl, and gives the chats of the second."""
    chats = [messages_of(json.loads(line)) for line in instructions.open() if line.strip()]
    held_out = [chat for chat in chats if [m["role"] for m in chat].count("assistant") == 1]
    held_out = held_out[:: max(len(held_out) // HELD_OUT, 2)][:HELD_OUT]
    for name, rows in ("train", [x for x in chats if x not in held_out]), ("valid", held_out):
        lines = (json.dumps({"messages": messages}) + "\n" for messages in rows)
        (c.scratch / f"{name}.jsonl").write_text("".join(lines))
    return held_out


def check_finetune(c, instructions):
    held_out = split_chats(c, instructions)
    run_file = c.run_file(
        f'extends = "{FINETUNE}"; model = {{ load = "{download(SMOLLM2)}"; }};'
        f'data = {{ train = "train.jsonl"; valid = "valid.jsonl"; seq_len = {SEQ_LEN}; }};'
        f"train = {{ steps = {STEPS}; }};"
    )
    before = c.score("-c", run_file)
    c.run("-c", run_file, "-o", "tuned", ranks=2)
    after = c.last_valid_loss("tuned")
    c.report(after < before, f"{STEPS} steps on 2 ranks: held-out loss {before:.6f} to {after:.6f}")
    for dtype, options in ("f32", ["--dtype", "f32"]), ("bf16", []):
        folder = c.scratch / dtype
        c.run("export", "tuned", "--to", folder, *options)
        model, tokenizer = load(folder)
        ours = after if dtype == "f32" else c.score(folder, "-c", run_file)
        theirs = mean_loss(model, [chat_sample(tokenizer, chat) for chat in held_out])
        c.compare_losses(f"fine-tuned and exported in {dtype}", ours, theirs)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=os.path.abspath)
    parser.add_argument("--text", type=Path, required=True)
    parser.add_argument("--instructions", type=Path, required=True)
    arguments = parser.parse_args()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    with tempfile.TemporaryDirectory() as scratch, torch.no_grad():
        c = Checker(arguments.binary, Path(scratch), arguments.text.read_text()[:TEXT_CHARACTERS])
        for index, case in enumerate(FROM_SCRATCH):
            check_from_scratch(c, index, *case)
        check_added_tokens(c, c.scratch / f"export-{len(FROM_SCRATCH) - 1}")
        check_published(c, GPT2, "The history of the printing press", chat=False)
        check_published(c, SMOLLM2, "Explain how a rainbow forms.", chat=True)
        check_finetune(c, arguments.instructions)
    return 1 if c.failures else 0


if __name__ == "__main__":
    sys.exit(main())
