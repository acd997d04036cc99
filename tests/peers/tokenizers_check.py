"""Compares `apt-train tokenize` with the tokenizers library and transformers: ids, chat, speed."""

import argparse
import io
import json
import random
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import sentencepiece
from huggingface_hub import snapshot_download
from tokenizers import (
    AddedToken,
    Regex,
    Tokenizer,
    decoders,
    models,
    normalizers,
    pre_tokenizers,
    processors,
)
from transformers import AutoTokenizer, PreTrainedTokenizerFast
from transformers.tokenization_utils_base import generate_merges

GPT2, SMOLLM2 = "openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"
FILES = ["tokenizer*.json", "vocab.json", "merges.txt", "special_tokens_map.json", "*.jinja"]
LLAMA3_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
FRAGMENTS = [
    *" \t\n\r\v\f\0\x1c\x85\xa0\u180e\u2028\u200b\u200d\u3000\ufeff\ufffd.,!'\"<|>",
    *"\u0301\u0323\u0334\u0345\u1df6\u212b\u017f\u0130\u1100\u1161\u11a7\u11a8\uac00\u0663\u00b2",
    *["  ", "\r\n", "\n\n", "'s", "'LL", "'\u017f", "e", "word", " the", "1", "12345", "naïve"],
    *["中文", "かな", "Привет", "مرحبا", "👩‍👩‍👧", "🇩🇪", "\U00031350", "\U00011f50", "\U00011de0"],
    *["<|endoftext|>", "<|im_end|>", "<|eot_id|>", "<mask>", "<tag>", "<tag>x", "e\u0301t\u00e9"],
    *["<s>", "</s>", "<unk>", "\u2581", "\u2581the", "<0x41>", "    "],
]


def awkward_documents():
    """Random runs of fragments, then every code point of the planes in use, in telling company."""
    draw = random.Random(1)
    documents = ["".join(draw.choices(FRAGMENTS, k=draw.randint(1, 30))) for _ in range(4000)]
    codes = [c for c in range(0x33500) if not 0xD800 <= c < 0xE000]
    for start in range(0, len(codes), 500):
        run = map(chr, codes[start : start + 500])
        documents.append("".join(f"{c}'s  {c}\u0334 " for c in run))
    return documents + [
        "a" * 100_000,
        " " * 10_000 + "x",
        "7" * 10_001,
        "a" + "\u0301\u0323" * 5000,
    ]


def conversations():
    def say(role, content, **more):
        return {"role": role, "content": content, **more}

    call = {"name": "add", "arguments": {"a": 1, "b": [0.1, 1e-7, None, "é\n"], "c": {}}}
    tools = [{"type": "function", "function": {"name": "add", "parameters": {"required": []}}}]
    ask, answer = say("user", " What is\n1 + 1? "), say("assistant", "\nTwo. ")
    thought = say("assistant", "<think>\nHm.\n</think>\n\n中文")
    calls = say("assistant", "", tool_calls=[{"type": "function", "function": call}])
    return [
        {"messages": [ask, answer]},
        {"messages": [say("system", "Be brief. "), ask, answer, say("user", "And 🙂?"), answer]},
        {"messages": [ask, thought, ask, thought]},
        {"messages": [ask, calls, say("tool", "2"), answer], "tools": tools},
    ]


def variants(gpt2, work):
    """GPT-2's vocabulary in the older files, and in the pipelines of other families."""
    older = work / "vocab and merges"
    older.mkdir()
    for name in ("vocab.json", "merges.txt"):
        shutil.copy(gpt2 / name, older)
    yield older, gpt2
    for name in ("llama3", "qwen2", "prefix space"):
        tokenizer = Tokenizer.from_file(str(gpt2 / "tokenizer.json"))
        pattern = LLAMA3_PATTERN.replace("{1,3}", "") if name == "qwen2" else LLAMA3_PATTERN
        split = pre_tokenizers.Split(Regex(pattern), "isolated")
        bytes_only = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
        tokenizer.pre_tokenizer = pre_tokenizers.Sequence([split, bytes_only])
        tokenizer.add_special_tokens(["<|eot_id|>", AddedToken("<mask>", lstrip=True)])
        tokenizer.add_tokens([AddedToken("<tag>", rstrip=True), "<tag>x", "\u00e9t\u00e9"])
        if name == "llama3":
            tokenizer.model.ignore_merges = True
            tokenizer.post_processor = processors.TemplateProcessing(
                single="<|endoftext|> $A", special_tokens=[("<|endoftext|>", 50256)]
            )
        elif name == "qwen2":
            tokenizer.normalizer = normalizers.NFC()
        else:
            tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=True)
        folder = work / f"{name} pipeline"
        folder.mkdir()
        tokenizer.save(str(folder / "tokenizer.json"))
        yield folder, folder


def train_pieces(text, **options):
    """A vocabulary from SentencePiece with Llama 2's settings, and merges as transformers makes."""
    stream = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(text.splitlines() + awkward_documents()[:300]),
        model_writer=stream,
        model_type="bpe",
        vocab_size=8000,
        hard_vocab_limit=False,
        byte_fallback=True,
        split_digits=True,
        allow_whitespace_only_pieces=True,
        remove_extra_whitespaces=False,
        normalization_rule_name="identity",
        minloglevel=2,
        **options,
    )
    model = sentencepiece.SentencePieceProcessor(model_proto=stream.getvalue())
    vocab = {model.id_to_piece(i): i for i in range(len(model))}
    return vocab, generate_merges(vocab, {piece: model.get_score(i) for piece, i in vocab.items()})


def byte_fallback_variants(text, work):
    """The ways in which files mark spaces, and what becomes of characters without a token."""
    words, phrases = train_pieces(text), train_pieces(text, split_by_whitespace=False)
    mark, meta, split = "\u2581", pre_tokenizers.Metaspace, pre_tokenizers.Split
    replace = normalizers.Replace(" ", mark)
    prepend = normalizers.Sequence([normalizers.Prepend(mark), replace])
    first = meta(prepend_scheme="first", split=False)
    some_bytes = ({p.replace("<0x9", "<9"): i for p, i in words[0].items()}, words[1])
    pipelines = {
        "llama2": (words, prepend, None, {}),
        "mistral": (words, None, first, {}),
        "gemma": (words, replace, split(" ", "merged_with_previous"), {}),
        "phrases": (phrases, prepend, None, {}),
        "always": (phrases, normalizers.NFC(), meta(prepend_scheme="always"), {}),
        "never": (words, None, meta(prepend_scheme="never"), {"ignore_merges": True}),
        "cut after": (phrases, replace, split(mark, "merged_with_previous"), {}),
        "cut before": (
            phrases,
            None,
            pre_tokenizers.Sequence([split(Regex(r"\s+|\p{N}"), "merged_with_next"), first]),
            {},
        ),
        "some bytes": (some_bytes, None, first, {}),
        "unfused": (words, prepend, None, {"byte_fallback": False, "fuse_unk": False}),
    }
    for name, (pieces, normalizer, pre_tokenizer, options) in pipelines.items():
        settings = {"unk_token": "<unk>", "fuse_unk": True, "byte_fallback": True} | options
        tokenizer = Tokenizer(models.BPE(*pieces, **settings))
        tokenizer.normalizer, tokenizer.pre_tokenizer = normalizer, pre_tokenizer
        tokenizer.add_special_tokens(["<unk>", "<s>", "</s>", AddedToken("<mask>", lstrip=True)])
        tokenizer.add_tokens([AddedToken("<tag>", rstrip=True), "<tag>x", "\u00e9t\u00e9"])
        tokenizer.post_processor = processors.TemplateProcessing(
            single="<s> $A", special_tokens=[("<s>", 1)]
        )
        tokenizer.decoder = decoders.Sequence(
            [decoders.Replace(mark, " "), decoders.ByteFallback(), decoders.Fuse()]
        )
        folder = work / f"{name} pieces"
        folder.mkdir()
        tokenizer.save(str(folder / "tokenizer.json"))
        yield folder


class Checks:
    def __init__(self, binary, work):
        self.binary, self.work, self.failures = binary, work, 0

    def tokenize(self, folder, *arguments):
        command = [self.binary, "tokenize", "--tokenizer", folder, *arguments]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode:
            self.report(False, f"tokenize exits with {done.returncode}: {done.stderr.strip()}")
        return [json.loads(line) for line in done.stdout.splitlines()]

    def write_rows(self, rows):
        path = self.work / "rows.jsonl"
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
        return path

    def report(self, passed, line):
        print("ok  " if passed else "FAIL", line, flush=True)
        self.failures += not passed

    def compare(self, name, ours, theirs):
        wrong = [i for i, ids in enumerate(theirs) if i >= len(ours) or ours[i] != ids]
        detail = f"; {len(wrong)} differ, first number {wrong[0]}" if wrong else ""
        tokens = sum(map(len, theirs))
        passed = tokens > 0 and ours == theirs
        self.report(passed, f"{name}: {len(theirs)} documents, {tokens} ids{detail}")

    def ids(self, name, folder, library, text):
        documents = awkward_documents()
        theirs = [e.ids for e in library.encode_batch_fast(documents)]
        rows = self.write_rows({"text": d} for d in documents)
        self.compare(f"{name}, awkward", self.tokenize(folder, rows, "--ids"), theirs)

        # One long document, which apt-train cuts into pieces for its threads.
        whole = text + "".join(documents[:4000]) * 2
        path = self.work / "whole.txt"
        path.write_bytes(whole.encode())
        theirs = [library.encode_batch_fast([whole])[0].ids]
        self.compare(f"{name}, one text", self.tokenize(folder, path, "--ids"), theirs)

    def chat(self, name, folder):
        # The generic class follows tokenizer.json; GPT2Tokenizer leaves out SmolLM2's Digits step.
        library = PreTrainedTokenizerFast.from_pretrained(folder)
        shows_tools = all(word in library.chat_template for word in ("tools", "tool_calls"))
        rows = [row for row in conversations() if shows_tools or "tools" not in row]
        theirs = [
            library.apply_chat_template(
                row["messages"], tools=row.get("tools"), date_string="26 Jul 2024", return_dict=True
            )["input_ids"]
            for row in rows
        ]
        self.compare(f"{name}, chat", self.tokenize(folder, self.write_rows(rows), "--ids"), theirs)

    def added_tokens(self, name, folder):
        """Trains a step with data.add_tokens; transformers must read the export as we do."""
        rows = [{"text": f"a<|new|> b <|{word}|>c" * 9} for word in ("new", "newer", "endoftext")]
        config, run, export = (self.work / f"{name}.{end}" for end in ("cfg", "run", "export"))
        config.write_text(f"""
            model = {{ use = "llama"; vars = {{ width = 8; depth = 1; heads = 2; ffn = 8; }}; }};
            data = {{ train = "{self.write_rows(rows)}"; tokenizer = "{folder}"; seq_len = 8;
                      add_tokens = ["<|newer|>", "<|new|>"]; }};
            train = {{ steps = 1; batch = 1; }}; optimizer = {{ lr = 0.01; }};""")
        subprocess.run([self.binary, "-c", config, "-o", run, "-q"], check=True)
        subprocess.run([self.binary, "export", run, "--to", export, "-q"], check=True)
        library = AutoTokenizer.from_pretrained(export)
        theirs = library([row["text"] for row in rows])["input_ids"]
        ours = self.tokenize(export, self.write_rows(rows), "--ids")
        self.compare(f"{name}, added tokens", ours, theirs)
        self.report("<|new|>" in library.all_special_tokens, f"{name}, added tokens are special")

    def speed(self, name, folder, library, text, megabytes):
        """Ours includes starting, loading, parsing and writing; the library's is encoding alone."""
        documents = [text[at : at + 4000] for at in range(0, len(text), 4000)]
        documents *= max(1, round(megabytes * 1e6 / len(text)))
        rows = self.write_rows({"text": d} for d in documents)
        start = time.perf_counter()
        self.tokenize(folder, rows, "--to", self.work / "speed")
        middle = time.perf_counter()
        tokens = sum(len(e) for e in library.encode_batch_fast(documents))
        ours, theirs = middle - start, time.perf_counter() - middle
        size = sum(len(d.encode()) for d in documents) / 1e6
        self.report(
            ours <= theirs and (self.work / "speed.bin").stat().st_size >= 2 * tokens,
            f"{name}, speed: {size / ours:.1f} MB/s beside the library's {size / theirs:.1f}",
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary")
    parser.add_argument("--text", type=Path, help="UTF-8 to compare on; by default our sources")
    parser.add_argument("--tokenizer", type=Path, action="append", default=[], help="a folder more")
    parser.add_argument("--megabytes", type=float, default=20, help="to measure speed on")
    arguments = parser.parse_args()
    sources = sorted(Path(__file__).parents[2].glob("src/*/*.c"))
    paths = [arguments.text] if arguments.text else sources
    text = "".join(path.read_bytes().decode("utf-8-sig") for path in paths)
    real = {n: Path(snapshot_download(n, allow_patterns=FILES)) for n in (GPT2, SMOLLM2)}
    real |= {folder.name: folder for folder in arguments.tokenizer}

    with tempfile.TemporaryDirectory() as work:
        checks = Checks(arguments.binary, Path(work))
        for name, folder in real.items():
            library = Tokenizer.from_file(str(folder / "tokenizer.json"))
            checks.ids(name, folder, library, text)
            checks.speed(name, folder, library, text, arguments.megabytes)
            if PreTrainedTokenizerFast.from_pretrained(folder).chat_template:
                checks.chat(name, folder)
        for folder, reference in variants(real[GPT2], Path(work)):
            library = Tokenizer.from_file(str(reference / "tokenizer.json"))
            checks.ids(folder.name, folder, library, text)
        for folder in byte_fallback_variants(text, Path(work)):
            library = Tokenizer.from_file(str(folder / "tokenizer.json"))
            checks.ids(folder.name, folder, library, text)
            if folder.name.startswith(("llama2", "mistral", "gemma", "phrases")):
                checks.speed(folder.name, folder, library, text, arguments.megabytes)
        checks.added_tokens("smollm2", real[SMOLLM2])
        for name in ("vocab and merges", "llama2 pieces"):
            checks.added_tokens(name, Path(work) / name)
    return checks.failures > 0


if __name__ == "__main__":
    sys.exit(main())
