"""Inputs of any size for growth.py. Each function fills a folder, and gives a command line."""

import csv
import ctypes
import ctypes.util
import gzip
import importlib.util
import json
import random
import shutil
import struct
import subprocess
from functools import partial
from pathlib import Path

TEST_CASES = Path(__file__).resolve().parents[1] / "cases"
TRAIN = ["-q", "-c", "run.cfg", "-o", "out"]
PLAN = ["plan", "-c", "run.cfg"]


def settings(*pairs):
    return [word for pair in pairs for word in ("-s", pair)]


def write_run(folder, depth=1, data='train = "text.txt";', batch=1):
    """One step of a narrow Llama, whose arithmetic hides nothing else."""
    (folder / "text.txt").write_text("the quick brown fox " * 4000)
    (folder / "run.cfg").write_text(f"""
        model = {{ use = "llama";
                   vars = {{ vocab = 300; width = 16; depth = {depth}; heads = 2; ffn = 32; }}; }};
        data = {{ seq_len = 16; {data} }};
        train = {{ steps = 1; batch = {batch}; }};
        optimizer = {{ lr = 1e-3; }};""")


def write_rows(file, rows):
    file.writelines(json.dumps(row) + "\n" for row in rows)


def safetensors(tensors, metadata=None):
    """The bytes of a file. `tensors` gives each name a type, a shape and its bytes."""
    header, offset = {"__metadata__": metadata or {}}, 0
    for name, (dtype, shape, data) in tensors.items():
        header[name] = {
            "dtype": dtype,
            "shape": shape,
            "data_offsets": [offset, offset + len(data)],
        }
        offset += len(data)
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + b"".join(data for *_, data in tensors.values())


def xxh3(data):
    function = ctypes.CDLL(ctypes.util.find_library("xxhash")).XXH3_64bits
    function.restype = ctypes.c_uint64
    return f"{function(data, ctypes.c_size_t(len(data))):016x}"


def added_tokens(_program, folder, count):
    """A text that has each added token ten times."""
    tokenizer = json.loads((TEST_CASES / "tokenizer/tokenizer.json").read_text())
    like, names = tokenizer["added_tokens"][-1], [f"<sound_{i}>" for i in range(count)]
    for i, name in enumerate(names):
        tokenizer["added_tokens"].append({**like, "id": like["id"] + 1 + i, "content": name})
    shutil.copytree(TEST_CASES / "tokenizer", folder / "tokenizer", copy_function=shutil.copyfile)
    (folder / "tokenizer/tokenizer.json").write_text(json.dumps(tokenizer))
    (folder / "text.txt").write_text("".join(names) * 10)
    return ["tokenize", "--tokenizer", "tokenizer", "text.txt", "--to", "out/ids"]


def turns(_program, folder, count):
    roles = ["user", "assistant"]
    messages = [{"role": roles[i % 2], "content": f"some words {i} " * 20} for i in range(count)]
    (folder / "chat.jsonl").write_text(json.dumps({"messages": messages}))
    data = f'train = "chat.jsonl"; tokenizer = "{TEST_CASES}/tokenizer"; template = "chatml";'
    write_run(folder, data=data)
    return [*TRAIN, *settings("data.seq_len=512")]


def micro_batches(schedule, _program, folder, count):
    write_run(folder, depth=32, batch=count)
    layout = ["parallel.pp=4", f"parallel.schedule={schedule}", f"train.micro_batches={count}"]
    return [*PLAN, "-n", "4", *settings(*layout)]


def blocks(command, _program, folder, count):
    write_run(folder, depth=count, batch=4)
    return command


def export(program, folder, count):
    write_run(folder, depth=count)
    subprocess.run([program, "-q", "-c", "run.cfg", "-o", "run"], cwd=folder, check=True)
    return ["export", "run", "--to", "out"]


def sources(_program, folder, count):
    """A step that takes about one sample from each."""
    for i in range(count):
        (folder / f"{i}.u16").write_bytes(struct.pack("<64H", *[i % 256] * 64))
    mix = ", ".join(f'{{ path = "{i}.u16"; weight = {1 + i % 3}; }}' for i in range(count))
    write_run(folder, data=f"train = ({mix});", batch=count)
    return TRAIN


def index_files(program, folder, count):
    """A file for each tensor, of which a block has nine."""
    command = export(program, folder, count // 9)
    subprocess.run([program, "-q", *command[:-1], "model"], cwd=folder, check=True)
    whole = folder / "model/model.safetensors"
    data, names = whole.read_bytes(), {}
    start = 8 + struct.unpack_from("<Q", data)[0]
    for name, entry in json.loads(data[8:start]).items():
        if name != "__metadata__":
            begin, end = entry["data_offsets"]
            tensor = (entry["dtype"], entry["shape"], data[start + begin : start + end])
            names[name] = f"model-{len(names):05}.safetensors"
            (folder / "model" / names[name]).write_bytes(safetensors({name: tensor}))
    whole.unlink()
    (folder / "model/model.safetensors.index.json").write_text(json.dumps({"weight_map": names}))
    return ["export", "model", "--to", "out", "--format", "safetensors"]


def manifest_files(_program, folder, count):
    """A checkpoint with one more tensor, of which each of that many more ranks saved a row."""
    step = folder / "step-00000004"
    shutil.copytree(TEST_CASES / "mlp/format-2" / step.name, step, copy_function=shutil.copyfile)
    manifest = json.loads((step / "manifest.json").read_text())
    for row in range(count):
        name = f"rank-{len(manifest['files']):05}.safetensors"
        place = {"apt-train": "pieces", "rows": f"{row} 0"}
        data = safetensors({"rows": ("F32", [1, 4], bytes(16))}, place)
        (step / name).write_bytes(data)
        manifest["files"].append({"name": name, "bytes": len(data), "xxh3": xxh3(data)})
    del manifest["checksum"]
    manifest["checksum"] = xxh3(json.dumps(manifest, sort_keys=True, separators=",:").encode())
    (step / "manifest.json").write_text(json.dumps(manifest))
    return ["export", step.name, "--to", "out", "--format", "safetensors"]


def rows_in(name, _program, folder, count):
    """Rows of 500 bytes that do not repeat, in the format that the name gives."""
    path, draw = folder / name, random.Random(1)
    rows = [{"text": draw.randbytes(167).hex(" ")} for _ in range(count)]
    if path.suffix == ".parquet":
        import pyarrow.parquet

        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), path, row_group_size=10_000)
    elif path.suffix == ".gz":
        with gzip.open(path, "wt", compresslevel=1) as file:
            write_rows(file, rows)
    elif path.suffix == ".csv":
        with path.open("w", newline="") as file:
            csv.writer(file).writerows([["id", "text"], *enumerate(row["text"] for row in rows)])
    else:
        path.write_text(json.dumps(rows))
    return ["tokenize", "--tokenizer", "bytes", name, "--to", "out/ids"]


SCHEDULES = ["1f1b", "gpipe", "interleaved", "zb-h1", "zb-v"]
FILES = ["rows.json", "rows.jsonl.gz", "rows.csv"]
FILES += ["rows.parquet"] if importlib.util.find_spec("pyarrow") else []
PIPELINE = [*PLAN, "-n", "4", *settings("parallel.pp=4")]
CASES = [  # a label, the smaller size, and what writes the input
    ("added tokens", 10_000, added_tokens),
    ("turns of a chat", 1000, turns),
    *((f"micro-batches, {name}", 400, partial(micro_batches, name)) for name in SCHEDULES),
    ("blocks, plan of a pipeline", 100, partial(blocks, PIPELINE)),
    ("blocks, plan with all open", 100, partial(blocks, [*PLAN, "-n", "8"])),
    ("blocks, a first step", 100, partial(blocks, TRAIN)),
    ("blocks, export", 100, export),
    ("sources of a mix", 400, sources),
    ("files of an index", 400, index_files),
    ("files of a manifest", 400, manifest_files),
    *((f"rows of {name[4:]}", 20_000, partial(rows_in, name)) for name in FILES),
]
