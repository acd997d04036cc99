"""Holds chat templates against transformers: the ids, and what counts in the loss.

Each TEMPLATE is a Jinja file, a JSON file with a chat_template, or a folder that is searched for
both. TRL, axolotl, mistral.rs and llama.cpp have collections of them in their repositories.
"""

import argparse
import datetime
import itertools
import json
import re
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

from tokenizers import Tokenizer
from transformers import PreTrainedTokenizerFast
from transformers.utils.chat_template_utils import _compile_jinja_template

CASES = Path(__file__).parent.parent / "cases"
LEAST_SHARE = 0.95
SPECIAL = re.compile(r"<[|｜][^<>\s]{1,30}>|<[\w/:]{1,24}[|]?>|\[/?[A-Z_]{3,20}\]|\[[|]\w+[|]\]")


def message(role, content, **more):
    return {"role": role, "content": content, **more}


# Only answers have the letter Ж, and only other messages have Я.
def question(number):
    return message("user", f'Я{number} "é" <b> &\n Я')


def answer(number, start=""):
    return message("assistant", f"{start}Ж{number} 'ü'\n\nand Ж")


SYSTEM = message("system", "Я brief Я")
PLAIN = [
    {"messages": [question(1), answer(1)]},
    {"messages": [SYSTEM, question(1), answer(1)]},
    {"messages": [question(1), answer(1), question(2), answer(2), question(3), answer(3)]},
    {"messages": [SYSTEM, question(1), answer(1, "<"), question(2), answer(2, "\n")]},
    {"messages": [question(1), message("assistant", ""), question(2), answer(2)]},
    {"messages": [message("user", ""), answer(1), question(2)]},
]

SCHEMA = {
    "type": "object",
    "properties": {
        "quay": {"type": "string", "description": "Which <one>", "enum": ["north", "it's"]},
        "days": {"type": "array", "description": "When", "items": {"type": "integer"}},
        "exact": {"type": "boolean", "description": "To the minute", "default": False},
    },
    "required": ["quay"],
}
TOOLS = [
    {"type": "function", "function": {"name": "tide", "description": "Я", "parameters": SCHEMA}}
]
ARGUMENTS = {"quay": 'Ж "x" Ж', "days": [1, 2**70, 1e-7], "exact": True}
CALL = {"id": "a23456789", "type": "function", "function": {"name": "tide", "arguments": ARGUMENTS}}
REPLY = message("tool", "Я 12:40 Я", tool_call_id="a23456789", name="tide")
THOUGHT = "<think>\nЖ so Ж\n</think>\n\n"
FURTHER = [
    {
        "messages": [question(1), message("assistant", "", tool_calls=[CALL]), REPLY, answer(1)],
        "tools": TOOLS,
    },
    {
        "messages": [SYSTEM, question(1), {**answer(1), "tool_calls": [CALL, CALL]}, REPLY, REPLY],
        "tools": TOOLS,
    },
    {"messages": [question(1), answer(1, THOUGHT), question(2), answer(2, THOUGHT)]},
    {"messages": [question(1), {**answer(1), "reasoning_content": "Ж so Ж"}]},
    {"messages": [question(1), answer(1)], "chat_template_kwargs": {"enable_thinking": False}},
    {"messages": [question(1), answer(1), answer(2), question(2), question(3), answer(3)]},
    {"messages": [message("developer", "Я brief"), question(1), answer(1)]},
]


def find_templates(paths):
    """Each distinct text, under the first name that has it."""
    found = {}
    for file in (f for path in paths for f in sorted(path.rglob("*")) or [path]):
        if file.suffix == ".jinja":
            texts = [file.read_text()]
        elif file.suffix == ".json" and '"chat_template"' in file.read_text():
            given = json.loads(file.read_text()).get("chat_template") or []
            texts = [given] if isinstance(given, str) else [one["template"] for one in given]
        else:
            continue
        for text in texts:
            if "messages" in text:
                found.setdefault(text, file.stem)
    return found


def make_tokenizer(template, folder):
    """Bytes with a few merges, and as special tokens whatever looks like one in the template."""
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=Tokenizer.from_file(str(CASES / "tokenizer/tokenizer.json")),
        bos_token="<s>",
        eos_token="</s>",
    )
    tokenizer.add_tokens(sorted(set(SPECIAL.findall(template))), special_tokens=True)
    tokenizer.chat_template = template
    tokenizer.save_pretrained(folder)
    return tokenizer


def theirs(tokenizer, row):
    """None if the template refuses the row."""
    try:
        compiled = _compile_jinja_template(tokenizer.chat_template)
        compiled.globals["strftime_now"] = datetime.datetime(2024, 7, 26).strftime
        text = tokenizer.apply_chat_template(
            row["messages"],
            tools=row.get("tools"),
            tokenize=False,
            **row.get("chat_template_kwargs", {}),
        )
    except Exception:
        return None
    return tokenizer.encode(text, add_special_tokens=False)


def ours(binary, folder, row):
    """The example, or None; and what is said of it."""
    (folder / "row.jsonl").write_text(json.dumps(row))
    command = [binary, "tokenize", "--tokenizer", folder, folder / "row.jsonl", "--labels"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode in (0, 2), done.stderr
    return json.loads(done.stdout) if done.stdout else None, done.stderr


def marked(tokenizer, example):
    runs = itertools.groupby(zip(*example.values(), strict=True), lambda pair: pair[1] >= 0)
    texts = ((counts, tokenizer.decode([pair[0] for pair in run])) for counts, run in runs)
    return "".join(f"⟦{text}⟧" if counts else text for counts, text in texts)


def judge(tokenizer, row, example, said):
    """The outcomes in capitals are never allowed."""
    expected = theirs(tokenizer, row)
    if example is None and "has the role" in said:
        return "no such role"
    if example is None:
        return "both refuse" if expected is None else "refused"
    text = marked(tokenizer, example)
    targets = "".join(re.findall("⟦(.*?)⟧", text, re.DOTALL))
    if expected is not None and example["input_ids"] != expected:
        return "OTHER IDS"
    if "Я" in targets:
        return "ANOTHER'S TEXT IS A TARGET"
    if targets.count("Ж") != text.count("Ж") and "generation markers" not in said:
        return "AN ANSWER IS NO TARGET"
    if "\\u0416" not in text and text.count("Ж") < str(row).count("Ж") and "leaves out" not in said:
        return "AN OMISSION IS NOT TOLD"
    return "only transformers refuses" if expected is None else "same"


def check_expected_texts():
    """The unit tests' table must be what Jinja gives."""
    cases = json.loads((CASES / "jinja.json").read_text())
    for source, text in cases["texts"]:
        assert _compile_jinja_template(source).render(cases["variables"]) == text, source


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary")
    parser.add_argument("templates", nargs="+", type=Path, metavar="TEMPLATE")
    parser.add_argument("--show", action="store_true", help="print each text with its targets")
    arguments = parser.parse_args()
    check_expected_texts()
    outcomes, tried, matching = Counter(), 0, 0
    for template, name in find_templates(arguments.templates).items():
        with tempfile.TemporaryDirectory() as scratch:
            tokenizer, seen = make_tokenizer(template, scratch), []
            for number, row in enumerate(PLAIN + FURTHER):
                example, said = ours(arguments.binary, Path(scratch), row)
                seen.append(judge(tokenizer, row, example, said))
                if seen[-1].isupper() or seen[-1] == "refused":
                    print(f"{name}, row {number}: {seen[-1]}: {said.strip()[-200:]}")
                if arguments.show and example:
                    print(f"{name}, row {number}: {marked(tokenizer, example)!r} {said!r}")
        outcomes.update(seen)
        plain = set(seen[: len(PLAIN)]) - {"both refuse", "only transformers refuses"}
        tried += bool(plain)
        matching += plain == {"same"}
    print(f"{matching} of {tried} templates give transformers' ids on every plain chat")
    print(dict(outcomes))
    return matching < LEAST_SHARE * tried or not tried or any(map(str.isupper, outcomes))


if __name__ == "__main__":
    sys.exit(main())
