"""The benchmark's models and batches."""

import json
import random
import struct
from array import array
from dataclasses import dataclass

WARMUP = 2  # steps that are never timed: PyTorch's heap still grows in its second


class Workload:
    """A shipped model at one size."""

    @property
    def warmup(self):
        """Steps that are not timed."""
        return max(self.steps // 5, WARMUP)

    def write_run(self, folder):
        """Write a run file with a batch of random data, and give its path."""
        (folder / "run.cfg").write_text(f"""
            model = {{ use = "{self.model}"; vars = {{ {self.model_vars()} }}; }};
            data = {{ {self.write_data(folder)} }};
            train = {{ steps = {self.steps}; batch = {self.batch}; device = "{self.device}"; }};
            optimizer = {{ lr = 1e-4; weight_decay = 0.01; clip = 1; }};
            checkpoint = {{ keep = "none"; }};""")
        return folder / "run.cfg"


@dataclass(frozen=True)
class Text(Workload):
    """A language model. kv_heads and ffn are Llama's."""

    model: str
    vocab: int
    width: int
    depth: int
    heads: int
    batch: int
    seq_len: int
    steps: int
    kv_heads: int = 0
    ffn: int = 0
    device: str = "cpu"  # on "cuda", products are in bf16
    micro_batches: int = 1  # on "cuda"

    def model_vars(self):
        """The vars of the shipped model, in libconfig syntax."""
        names = ["vocab", "width", "depth", "heads"]
        names += ["kv_heads", "ffn"] if self.model == "llama" else []
        context = 'context = "seq_len";' if self.model == "gpt2" else ""
        return " ".join(f"{name} = {getattr(self, name)};" for name in names) + context

    def write_data(self, folder):
        """Write a batch of random ids, and give the data's settings."""
        count = self.batch * self.seq_len + 1
        ids = (random.randrange(self.vocab) for _ in range(count))
        (folder / "ids.u16").write_bytes(struct.pack(f"<{count}H", *ids))
        return f'train = "ids.u16"; seq_len = {self.seq_len};'

    def flops(self):
        """Of one step's products, with causal attention counted at half."""
        kv_width = self.width // self.heads * (self.kv_heads or self.heads)
        mlp_width = 3 * self.ffn if self.model == "llama" else 8 * self.width
        block = self.width * (2 * self.width + 2 * kv_width + mlp_width + self.seq_len)
        return 6 * self.batch * self.seq_len * (self.depth * block + self.vocab * self.width)


@dataclass(frozen=True)
class Images(Workload):
    """A classifier of colour images, with its model's default vars."""

    side: int
    classes: int
    batch: int
    steps: int
    device = "cpu"
    micro_batches = 1

    def model_vars(self):
        return f"classes = {self.classes};"

    def write_data(self, folder):
        """Write a batch of random images and labels, and give the data's settings."""
        shape = [self.batch, 3, self.side, self.side]
        pixels = array("f", (random.random() for _ in range(self.batch * 3 * self.side**2)))
        labels = array("i", (random.randrange(self.classes) for _ in range(self.batch)))
        middle, end = 4 * len(pixels), 4 * (len(pixels) + len(labels))
        image = {"dtype": "F32", "shape": shape, "data_offsets": [0, middle]}
        label = {"dtype": "I32", "shape": shape[:1], "data_offsets": [middle, end]}
        header = json.dumps({"image": image, "label": label}).encode()
        parts = [struct.pack("<Q", len(header)), header, pixels, labels]
        (folder / "images.safetensors").write_bytes(b"".join(parts))
        return 'train = "images.safetensors";'


class Vit(Images):
    model, patch, width, depth, heads, kv_heads, ffn = "vit", 16, 192, 12, 3, 0, 0

    @property
    def seq_len(self):
        return (self.side // self.patch) ** 2 + 1

    def flops(self):
        """Of one step's products. The image has no gradient."""
        blocks = self.seq_len * self.depth * self.width * (12 * self.width + 2 * self.seq_len)
        patches = 3 * self.side**2 * self.width
        return self.batch * (6 * (blocks + self.classes * self.width) + 4 * patches)


class Convnet(Images):
    model, widths = "convnet", (32, 64, 128)

    def blocks(self):
        """Give each one's input and output channels."""
        return list(zip((3, *self.widths), self.widths, strict=False))

    def flops(self):
        """Of one step's convolutions. The image has no gradient."""
        products = sum((k + n) * n / 4**index for index, (k, n) in enumerate(self.blocks()))
        return self.batch * 9 * self.side**2 * (6 * products - 2 * 3 * self.widths[0])


WORKLOADS = {
    "tiny": Text("gpt2", 256, 128, 4, 4, batch=12, seq_len=64, steps=60),
    "small": Text("gpt2", 256, 384, 6, 6, batch=16, seq_len=256, steps=5),
    "gpt2": Text("gpt2", 50257, 768, 12, 12, batch=4, seq_len=256, steps=5),
    "llama": Text("llama", 8192, 512, 6, 8, 4, 1024, steps=5, kv_heads=2, ffn=1408),
    "vit": Vit(side=224, classes=1000, batch=16, steps=7),
    "convnet": Convnet(side=32, classes=10, batch=128, steps=20),
    "gpt2-gpu": Text("gpt2", 50257, 768, 12, 12, 512, 1024, 8, device="cuda", micro_batches=16),
    # An eighth of Llama 3 8B: four of its blocks, and that share of its vocabulary.
    "llama-gpu": Text("llama", 16032, 4096, 4, 32, 8, 8192, 8, 8, 14336, "cuda", micro_batches=8),
}
