"""Real llama.cpp loads apt-train's GGUF files, and must give apt-train's ids and greedy text."""

import argparse
import json
import os
import random
import re
import shutil
import subprocess
import sys
import tempfile
import unicodedata
from pathlib import Path

import torch
import transformers
from llama_server import Server
from models_check import FINETUNE, SEQ_LEN, SMALL_BPE, SMOLLM2, Checker, download, split_chats
from tokenizers import (
    AddedToken,
    Regex,
    Tokenizer,
    decoders,
    models,
    normalizers,
    pre_tokenizers,
    processors,
    trainers,
)
from tokenizers_check import LLAMA3_PATTERN, train_pieces
from transformers import AutoConfig, AutoModelForCausalLM

GREEDY_TOKENS, STEPS, TEXT_CHARACTERS, CONTEXT = 30, 3, 200_000, 256
TOLERANCE = 1e-4  # of a log-probability
GELU_TOLERANCE = 1e-2  # llama.cpp looks GELU up in a table of f16
PROMPT = "The tide comes in, and then"
SMALL = {
    "vocab_size": 280,  # 3 more than the tokenizer has
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 4,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 2 * CONTEXT,
    "bos_token_id": None,
    "eos_token_id": 274,
    "pad_token_id": None,
}
OLD_CONTEXT = {"factor": 4.0, "original_max_position_embeddings": 16}
PLAIN = {"rope_type": "default", "rope_theta": 50.0}
LINEAR = PLAIN | {"rope_type": "linear", "factor": 3.0}
YARN = PLAIN | OLD_CONTEXT | {"rope_type": "yarn"}
LLAMA3 = YARN | {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 2.0}
SLIDING, FULL = "sliding_attention", "full_attention"
GEMMA = {"head_dim": 32, "query_pre_attn_scalar": 20, "sliding_window": 7}
DELTA = {
    "head_dim": 32,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 6,
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 16,
}


def longrope(pairs, context):
    short, long = ([1 + i / step for i in range(pairs)] for step in (4, 1))
    factors = {"rope_type": "longrope", "short_factor": short, "long_factor": long}
    original = {"original_max_position_embeddings": context}
    return original | {"rope_parameters": PLAIN | factors | original}


MODELS = [  # model_type, and what it has beyond SMALL
    ("llama", {"rope_parameters": LLAMA3, "head_dim": 32, "tie_word_embeddings": True}),
    ("llama", {"rope_parameters": LINEAR, "attention_bias": True, "mlp_bias": True}),
    ("llama", {"rope_parameters": YARN | {"mscale": 3.0, "mscale_all_dim": 0.5}}),
    ("llama", {"rope_parameters": PLAIN | {"rope_type": "dynamic", "factor": 2.0}}),
    ("llama", longrope(8, 8)),
    ("mistral", {"sliding_window": CONTEXT, "head_dim": 8}),
    ("ministral", {"sliding_window": CONTEXT, "head_dim": 8, "layer_types": [FULL, SLIDING] * 2}),
    ("qwen2", {"rope_parameters": YARN, "tie_word_embeddings": True}),
    ("qwen3", {"head_dim": 32, "rope_parameters": YARN | {"attention_factor": 1.3}}),
    ("gpt2", {"n_inner": 96}),
    ("gemma2", GEMMA | {"attn_logit_softcapping": 2.0, "final_logit_softcapping": 9.0}),
    (
        "gemma3_text",
        GEMMA
        | {
            "layer_types": [SLIDING, SLIDING, FULL, SLIDING],
            "rope_parameters": {FULL: LINEAR, SLIDING: PLAIN | {"rope_theta": 9.0}},
        },
    ),
    ("gemma3_text", GEMMA | {"layer_types": [FULL] * 4, "tie_word_embeddings": False}),
    ("phi3", longrope(8, CONTEXT)),
    ("phi3", longrope(6, 8) | {"partial_rotary_factor": 0.75, "tie_word_embeddings": True}),
    ("smollm3", {"rope_parameters": YARN}),
    ("olmo2", {"tie_word_embeddings": True}),
    ("olmo3", {"sliding_window": 7, "rope_parameters": {FULL: YARN, SLIDING: PLAIN}}),
    (
        "granite",
        {
            "embedding_multiplier": 3.0,
            "residual_multiplier": 0.4,
            "attention_multiplier": 0.1,
            "logits_scaling": 2.0,
        },
    ),
    ("qwen3_5_text", DELTA | {"layer_types": ["linear_attention", FULL] * 2}),
    ("gpt_neox", {"hidden_act": "gelu_new"}),
    ("gpt_neox", {"use_parallel_residual": False, "tie_word_embeddings": True}),
    # The other scalings and switches that the families' files let through.
    ("gemma2", GEMMA | {"rope_parameters": LINEAR}),
    ("gemma2", GEMMA | {"rope_parameters": YARN, "layer_types": [SLIDING] * 3 + [FULL]}),
    ("gemma3_text", GEMMA | {"layer_types": [SLIDING, FULL] * 2, "final_logit_softcapping": 3.0}),
    ("granite", {"rope_parameters": LLAMA3, "attention_bias": True, "mlp_bias": True}),
    ("granite", longrope(8, 8) | {"attention_multiplier": 0.2}),
    ("olmo2", {"rope_parameters": YARN}),
    ("olmo3", {"sliding_window": 7, "rope_parameters": {FULL: LINEAR, SLIDING: PLAIN}}),
    ("qwen3_5_text", DELTA | {"rope_parameters": YARN, "tie_word_embeddings": True}),
    ("gpt_neox", {"hidden_act": "gelu_new", "rope_parameters": YARN}),
]
FRAGMENTS = [
    *" \t\n\r\xa0\u200b\u3000.,!/'\"<|>",
    *["  ", "    ", "\r\n", "\n\n", "'s", "'LL", "e", "word", " the", "inThe", "1", "12345"],
    *["naïve", "中文", "かな", "привет", "مرحبا", "👩‍👩‍👧", "<s>", "</s>", "<tag>", "<0x41>"],
]
MARKED_WORDS = ["हिन्दी", "x\u0301", "ÉcoleÉ"]
UPPER, LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
QWEN2_PATTERN = LLAMA3_PATTERN.replace("{1,3}", "")
QWEN35_PATTERN = QWEN2_PATTERN.replace(r"?\p{L}+", r"?[\p{L}\p{M}]+").replace(
    r"[^\s\p{L}", r"[^\s\p{L}\p{M}"
)
MARK_SPACES = normalizers.Replace(" ", "▁")
QUESTION = [{"role": "user", "content": "Name three rivers, and say where each is."}]


def differences(ours, theirs):
    return "the same" if ours == theirs else f"{ours!r}, theirs {theirs!r}"


def write_rows(c, rows):
    (c.scratch / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return "rows.jsonl"


def check_ids(c, what, server, tokenizer, texts):
    rows = write_rows(c, ({"text": text} for text in texts))
    lines = c.run("tokenize", "--tokenizer", tokenizer, rows, "--ids").splitlines()
    ours = [json.loads(line) for line in lines]
    wrong = [(x, ids) for x, ids in zip(texts, ours, strict=True) if server.ids(x) != ids]
    first = "".join(f"; {x!r} gives {differences(ids, server.ids(x))}" for x, ids in wrong[:1])
    count = sum(map(len, ours))
    c.report(not wrong, f"{what}: {len(wrong)} of {len(texts)} texts ({count} ids) differ{first}")


def check_chat_ids(c, what, server, tokenizer):
    rows = write_rows(c, [{"messages": [*QUESTION, {"role": "assistant", "content": "Nile"}]}])
    row = json.loads(c.run("tokenize", "--tokenizer", tokenizer, rows, "--labels"))
    ours = row["input_ids"][: next(i for i, label in enumerate(row["labels"]) if label >= 0)]
    theirs = server.ids(server.chat_prompt(QUESTION))
    c.report(ours == theirs, f"{what}: a chat's {len(ours)} ids are {differences(ours, theirs)}")


def our_text(c, weights, prompt, *options, tokens=GREEDY_TOKENS):
    options = ["--prompt", prompt, "--tokens", tokens, "--temperature", 0, *options]
    return c.run("sample", weights, *options).removesuffix("\n")


def check_greedy(c, what, server, weights):
    answer = server.greedy(PROMPT, GREEDY_TOKENS)
    ours, theirs = our_text(c, weights, PROMPT), PROMPT + answer["content"]
    count = len(answer["tokens"])
    c.report(
        ours == theirs and count == GREEDY_TOKENS,
        f"{what}: {count} greedy tokens are {differences(ours, theirs)}",
    )
    return answer


def export(c, weights, *options):
    file = Path(tempfile.mkdtemp(dir=c.scratch), "model.gguf")
    c.run("export", weights, "--to", file, *options)
    return file


def small_model(c, model_type, settings):
    """Its weights are large, so that every part counts, and it writes only printable ASCII."""
    torch.manual_seed(1)
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(model_type, **SMALL | settings))
    for weight in model.parameters():
        weight += 0.15 * torch.randn_like(weight)
    tokenizer = Tokenizer.from_file(str(SMALL_BPE))
    for row, weights in enumerate(model.get_output_embeddings().weight):
        text = tokenizer.decode([row])
        weights *= bool(text) and text.isascii() and text.isprintable()
    folder = Path(tempfile.mkdtemp(dir=c.scratch))
    model.save_pretrained(folder)
    shutil.copy(SMALL_BPE, folder)
    return model.eval(), folder


def check_family(c, llama, model_type, settings):
    what = f"{model_type} with {', '.join(settings)}"
    model, folder = small_model(c, model_type, settings)
    with Server(llama, export(c, folder), CONTEXT) as server:
        prompt, answer = server.ids(PROMPT), check_greedy(c, what, server, folder)
    logits = model(torch.tensor([prompt + answer["tokens"]])).logits[0, len(prompt) - 1 : -1]
    gaps = [
        expected[choice["id"]] - choice["logprob"]
        for step, expected in zip(
            answer["completion_probabilities"], logits.log_softmax(-1), strict=True
        )
        for choice in step["top_logprobs"]
    ]
    gap = torch.stack(gaps).abs().max().item()
    limit = GELU_TOLERANCE if "gelu" in model.config.to_json_string() else TOLERANCE
    c.report(gap <= limit, f"{what}: log-probabilities are {gap:.0e} off transformers'")


def split_by(pattern, behavior="isolated"):
    split = pre_tokenizers.Split(Regex(pattern), behavior, invert=behavior == "removed")
    return pre_tokenizers.Sequence([split, pre_tokenizers.ByteLevel(False, use_regex=False)])


def cased_pattern(ending, number):
    words = (rf"[^\r\n\p{{L}}\p{{N}}]?{UPPER}{a}{LOWER}{b}{ending}" for a, b in ("*+", "+*"))
    return "|".join([*words, number, r" ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"])


def learn(text, pre_tokenizer, **options):
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizer
    trainer = trainers.BpeTrainer(vocab_size=1500, show_progress=False, **options)
    tokenizer.train_from_iterator(text.split("."), trainer)
    return json.loads(tokenizer.to_str())["model"]


def byte_level_tokenizers(text):
    """Their merges cross words, so any other split shows. The flag is for combining marks."""
    bytes_only, gpt2 = (pre_tokenizers.ByteLevel(False, use_regex=x) for x in (False, True))
    learnt = learn(text, bytes_only, initial_alphabet=bytes_only.alphabet(), max_token_length=8)
    digits = pre_tokenizers.Digits(individual_digits=True)
    contractions = "(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
    for name, pre_tokenizer, ignore_merges, has_marks in [
        ("gpt-2", gpt2, False, True),
        ("smollm", pre_tokenizers.Sequence([digits, gpt2]), False, True),
        ("llama-bpe", split_by(LLAMA3_PATTERN), True, True),
        ("dbrx", split_by(LLAMA3_PATTERN, "removed"), False, True),
        ("qwen2", split_by(QWEN2_PATTERN), False, True),
        ("qwen35", split_by(QWEN35_PATTERN), False, True),
        ("tekken", split_by(cased_pattern("", r"\p{N}")), True, False),
        ("gpt-4o", split_by(cased_pattern(contractions, r"\p{N}{1,3}"), "removed"), False, False),
    ]:
        merges = [tuple(pair) for pair in learnt["merges"]]
        tokenizer = Tokenizer(models.BPE(learnt["vocab"], merges, ignore_merges=ignore_merges))
        tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizer, decoders.ByteLevel()
        yield name, tokenizer, has_marks


def byte_fallback_tokenizers(text):
    """SentencePiece's lists every way to make a token as a merge, and the library's only one."""
    learnt = learn(text, pre_tokenizers.Metaspace(split=False), max_token_length=8)
    vocab = learnt["vocab"] | {f"<0x{i:02X}>": len(learnt["vocab"]) + i for i in range(256)}
    plain = models.BPE(vocab, [tuple(pair) for pair in learnt["merges"]], byte_fallback=True)
    pieces = models.BPE(*train_pieces(text), byte_fallback=True)
    for name, model in ("SentencePiece's", pieces), ("the library's", plain):
        for style, first in ("Prepend", [normalizers.Prepend("▁")]), ("Replace", []):
            tokenizer = Tokenizer(model)
            tokenizer.normalizer = normalizers.Sequence([*first, MARK_SPACES])
            yield f"{name} pieces with {style}", tokenizer, True


def save_tokenizer(c, tokenizer):
    tokenizer.add_special_tokens(["<s>", "</s>"])
    tokenizer.add_tokens([AddedToken("<tag>", normalized=False)])
    tokenizer.post_processor = processors.TemplateProcessing(
        single="<s> $A", special_tokens=[("<s>", tokenizer.token_to_id("<s>"))]
    )
    folder = Path(tempfile.mkdtemp(dir=c.scratch))
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text('{"bos_token": "<s>", "eos_token": "</s>"}')
    (folder / "chat_template.jinja").write_text(
        "{{ bos_token }}{% for m in messages %}{{ m.content }}"
        "{{ '<tag>' if m.role == 'user' else eos_token }}{% endfor %}"
    )
    return folder


def awkward_texts(text, has_marks=True):
    draw = random.Random(1)
    fragments = FRAGMENTS + MARKED_WORDS * has_marks
    texts = ["".join(draw.choices(fragments, k=draw.randint(2, 20))) for _ in range(300)]
    texts += [text[at : at + 2000] for at in range(0, min(len(text), 40_000), 2000)]
    return [unicodedata.normalize("NFC", x) for x in texts if x.strip()]


def check_tokenizers(c, llama):
    _, model = small_model(c, "llama", {"vocab_size": 8192, "num_hidden_layers": 1})
    text = c.text + ".".join(awkward_texts("") * 3).replace("<0x41>", "")
    for name, tokenizer, has_marks in *byte_level_tokenizers(text), *byte_fallback_tokenizers(text):
        folder = save_tokenizer(c, tokenizer)
        with Server(llama, export(c, model, "--tokenizer", folder), CONTEXT) as server:
            check_ids(c, name, server, folder, awkward_texts(c.text, has_marks))
            check_chat_ids(c, name, server, folder)

    tokenizer = Tokenizer(models.BPE(*train_pieces(text), byte_fallback=True))
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    folder = save_tokenizer(c, tokenizer)
    with Server(llama, export(c, model, "--tokenizer", folder), CONTEXT) as server:
        check_chat_ids(c, "Metaspace", server, folder)
        check_ids(c, "Metaspace", server, folder, [" " + x for x in awkward_texts(c.text)])


def check_stripped_spaces(c, llama):
    """Phi-3's added tokens take the white space after them."""
    _, model = small_model(c, "phi3", {"vocab_size": 8192, "num_hidden_layers": 1})
    tokenizer = Tokenizer(models.BPE(*train_pieces(c.text), byte_fallback=True))
    tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), MARK_SPACES])
    tokenizer.add_special_tokens(["<unk>", "<s>", "<|endoftext|>"])
    tokenizer.add_special_tokens([AddedToken(x, rstrip=True) for x in ("</s>", "<tag>")])
    folder = Path(tempfile.mkdtemp(dir=c.scratch))
    tokenizer.save(str(folder / "tokenizer.json"))
    texts = [re.sub("[\xa0\u3000]", " ", x) for x in awkward_texts(c.text)]  # it strips only ASCII
    with Server(llama, export(c, model, "--tokenizer", folder), CONTEXT) as server:
        check_ids(c, "rstrip", server, folder, texts)


def check_from_scratch(c, llama, tokenizer, vocab):
    """Its biases are zeros that only the file has."""
    run_file = c.run_file(
        f'model = {{ use = "gpt2"; vars = {{ vocab = "{vocab}"; context = "seq_len"; width = 32;'
        "  depth = 2; heads = 4; bias = false; }; };"
        f'data = {{ train = "prompts.txt"; tokenizer = "{tokenizer}"; seq_len = 64; }};'
        "train = { steps = 60; batch = 4; }; optimizer = { lr = 0.01; };"
    )
    (c.scratch / "prompts.txt").write_text(f"{PROMPT} it goes out.\n" * 100)
    c.run("-c", run_file, "-o", f"{tokenizer}-run")
    with Server(llama, export(c, f"{tokenizer}-run"), 64) as server:
        check_greedy(c, f"a GPT-2 of {tokenizer}", server, f"{tokenizer}-run")


def tensor_hashes(llama, file):
    command = [llama / "llama-gguf-hash", "--xxh64", file]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    return {line.split(":")[-1]: line.split()[1] for line in lines if f"{file}:" in line}


def check_type(c, llama, weights, whole, dtype):
    ours, theirs = export(c, weights, "--dtype", dtype), c.scratch / "quantized.gguf"
    command = [llama / "llama-quantize", "--pure", whole, theirs, dtype, "1"]
    subprocess.run(command, capture_output=True, check=True)
    hashes = tensor_hashes(llama, ours)
    c.report(
        hashes and hashes == tensor_hashes(llama, theirs),
        f"{SMOLLM2} in {dtype}: {len(hashes)} tensors have the bytes that llama-quantize gives",
    )
    with Server(llama, ours, CONTEXT) as server:
        prompt = server.chat_prompt([{"role": "user", "content": "What is the capital of France?"}])
        answer = server.greedy(prompt, 10)["content"]
    c.report("Paris" in answer, f"{SMOLLM2} in {dtype} answers {answer!r}")
    ours.unlink()


def check_finetune(c, llama, instructions):
    base, what = download(SMOLLM2), f"{SMOLLM2}, fine-tuned"
    split_chats(c, instructions)
    run_file = c.run_file(
        f'extends = "{FINETUNE}"; model = {{ load = "{base}"; }};'
        f'data = {{ train = "train.jsonl"; valid = "valid.jsonl"; seq_len = {SEQ_LEN}; }};'
        f"train = {{ steps = {STEPS}; batch = 2; }};"
    )
    c.run("-c", run_file, "-o", "tuned")
    whole = export(c, "tuned", "--dtype", "f32")
    with Server(llama, whole, CONTEXT) as server:
        check_ids(c, what, server, base, awkward_texts(c.text))
        check_chat_ids(c, what, server, base)
        check_greedy(c, what, server, "tuned")
        answer = server.greedy(server.chat_prompt(QUESTION), 150)
    ours = our_text(c, "tuned", QUESTION[0]["content"], "--chat", tokens=150)
    theirs = answer["content"].removesuffix("<|im_end|>")
    c.report(
        ours == theirs and answer["stop_type"] == "eos",
        f"{what}: an answer of {len(answer['tokens'])} tokens, which ends by "
        f"{answer['stop_type']}, is {differences(ours, theirs)}",
    )
    for dtype in "f16", "bf16", "q8_0":
        check_type(c, llama, "tuned", whole, dtype)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=os.path.abspath)
    parser.add_argument("--text", type=Path, required=True)
    parser.add_argument("--instructions", type=Path, required=True)
    parser.add_argument("--llama", default="", help="the folder of llama.cpp's programs")
    parser.add_argument("--only", nargs="+", help="model types, tokenizers, scratch or finetune")
    arguments = parser.parse_args()
    server = shutil.which("llama-server", path=arguments.llama or None)
    if not server:
        sys.exit("There is no llama-server; install conda-forge's llama.cpp, and give --llama.")
    llama = Path(server).absolute().parent

    def wanted(part):
        return not arguments.only or part in arguments.only

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    with tempfile.TemporaryDirectory() as scratch, torch.no_grad():
        c = Checker(arguments.binary, Path(scratch), arguments.text.read_text()[:TEXT_CHARACTERS])
        for model_type, settings in MODELS:
            if wanted(model_type):
                check_family(c, llama, model_type, settings)
        if wanted("tokenizers"):
            check_tokenizers(c, llama)
            check_stripped_spaces(c, llama)
        if wanted("scratch"):
            check_from_scratch(c, llama, "bytes", "data_vocab")
            check_from_scratch(c, llama, "chars", "data_vocab + 1")
        if wanted("finetune"):
            check_finetune(c, llama, arguments.instructions)
    return 1 if c.failures else 0


if __name__ == "__main__":
    sys.exit(main())
