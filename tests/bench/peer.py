"""Train a workload with PyTorch, and print the median step in ms.

    peer.py WORKLOAD eager|compiled [dp|mp|pp]

With a layout, a language model runs under torchrun, on two ranks.
"""

import dataclasses
import statistics
import sys
import time

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed import pipelining
from torch.distributed.tensor import parallel
from torch.nn import functional
from tuning import keep_freed_pages
from workloads import WORKLOADS, Images

MICRO_BATCHES = 4


class Block(nn.Module):
    """GPT-2's, Llama's or a ViT's, with sibling products fused as a tuned model has them."""

    def __init__(self, w):
        super().__init__()
        self.llama, self.causal = w.model == "llama", w.model != "vit"
        self.approximate = "tanh" if w.model == "gpt2" else "none"
        self.head_size, self.share = w.width // w.heads, w.heads // (w.kv_heads or w.heads)
        norm, bias = (nn.RMSNorm, False) if self.llama else (nn.LayerNorm, True)
        hidden = w.ffn or 4 * w.width
        self.attention_norm, self.mlp_norm = norm(w.width), norm(w.width)
        self.qkv = nn.Linear(w.width, w.width + 2 * w.width // self.share, bias)
        self.out = nn.Linear(w.width, w.width, bias)
        self.up = nn.Linear(w.width, hidden * (1 + self.llama), bias)
        self.down = nn.Linear(hidden, w.width, bias)
        frequencies = 10000.0 ** -(torch.arange(0, self.head_size, 2) / self.head_size)
        angles = torch.outer(torch.arange(w.seq_len), frequencies)
        self.cos, self.sin = nn.Buffer(angles.cos()), nn.Buffer(angles.sin())

    def rotate(self, x):
        a, b = x.chunk(2, -1)
        return torch.cat([a * self.cos - b * self.sin, b * self.cos + a * self.sin], -1)

    def forward(self, x):
        heads = self.qkv(self.attention_norm(x)).unflatten(-1, (-1, self.head_size)).transpose(1, 2)
        kv_heads = heads.shape[1] // (self.share + 2)
        q, k, v = heads.split([kv_heads * self.share, kv_heads, kv_heads], 1)
        if self.llama:
            q, k = self.rotate(q), self.rotate(k)
        y = functional.scaled_dot_product_attention(
            q, k, v, is_causal=self.causal, enable_gqa=self.llama
        )
        x = x + self.out(y.transpose(1, 2).flatten(2))
        hidden = self.up(self.mlp_norm(x))
        if self.llama:
            gate, up = hidden.chunk(2, -1)
            return x + self.down(functional.silu(gate) * up)
        return x + self.down(functional.gelu(hidden, approximate=self.approximate))


class Embedding(nn.Module):
    def __init__(self, w):
        super().__init__()
        self.tokens = nn.Embedding(w.vocab, w.width)
        self.positions = nn.Embedding(w.seq_len, w.width) if w.model == "gpt2" else None
        nn.init.normal_(self.tokens.weight, std=0.02)

    def forward(self, ids):
        x = self.tokens(ids)
        return x if self.positions is None else x + self.positions.weight


class Vit(nn.Module):
    def __init__(self, w):
        super().__init__()
        self.patches = nn.Conv2d(3, w.width, w.patch, w.patch)
        self.class_token = nn.Parameter(0.02 * torch.randn(1, 1, w.width))
        self.positions = nn.Parameter(0.02 * torch.randn(w.seq_len, w.width))
        self.blocks = nn.Sequential(*(Block(w) for _ in range(w.depth)))
        self.head = nn.Sequential(nn.LayerNorm(w.width), nn.Linear(w.width, w.classes))

    def forward(self, images):
        x = self.patches(images).flatten(2).transpose(1, 2)
        x = torch.cat([self.class_token.expand(len(x), -1, -1), x], 1) + self.positions
        return self.head(self.blocks(x)[:, 0])


def convnet(w):
    layers = []
    for k, n in w.blocks():
        layers += [nn.Conv2d(k, n, 3, padding=1), nn.ReLU(inplace=True)]
        layers += [nn.Conv2d(n, n, 3, padding=1), nn.MaxPool2d(2), nn.ReLU(inplace=True)]
    head = nn.Linear(w.widths[-1], w.classes)
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), head)


def draw_batch(w):
    """Give inputs and targets. Images come with their channels last, as oneDNN likes them."""
    if isinstance(w, Images):
        images = torch.rand(w.batch, w.side, w.side, 3).permute(0, 3, 1, 2)
        return images, torch.randint(w.classes, (w.batch,))
    ids = torch.randint(w.vocab, (w.batch, w.seq_len + 1), device=w.device)
    return ids[:, :-1], ids[:, 1:]


def build(w, tied):
    if isinstance(w, Images):
        return (Vit if w.model == "vit" else convnet)(w).to(memory_format=torch.channels_last)
    embedding, head = Embedding(w), nn.Linear(w.width, w.vocab, False)
    if tied:
        head.weight = embedding.tokens.weight
    norm = nn.RMSNorm(w.width) if w.model == "llama" else nn.LayerNorm(w.width)
    return nn.Sequential(embedding, *(Block(w) for _ in range(w.depth)), norm, head)


def loss_of(logits, targets):
    return functional.cross_entropy(logits.flatten(0, -2), targets.flatten())


def split_blocks(model):
    mesh = dist.init_device_mesh("cpu", (2,))
    column, row = parallel.ColwiseParallel, parallel.RowwiseParallel
    for block in model[1:-2]:
        plan = {"qkv": column(), "out": row(), "up": column(), "down": row()}
        parallel.parallelize_module(block, mesh, plan)


def distribute(w, layout, prepare):
    """Give this rank's module, and a function that takes a batch and leaves gradients."""
    model = build(w, tied=w.model == "gpt2" and layout != "pp").to(w.device)
    if layout == "pp":
        rank, middle = dist.get_rank(), 1 + w.depth // 2
        model = model[middle:] if rank else model[:middle]
        stage = pipelining.PipelineStage(prepare(model), rank, 2, torch.device("cpu"))
        schedule = pipelining.Schedule1F1B(stage, MICRO_BATCHES, loss_of)
        if rank:
            return model, lambda _, targets: schedule.step(target=targets)
        return model, lambda inputs, _: schedule.step(inputs)
    if layout == "mp":
        split_blocks(model)
    forward = prepare(nn.parallel.DistributedDataParallel(model) if layout == "dp" else model)
    loss = prepare(loss_of)

    def differentiate(*batch):
        own = [x.chunk(2)[dist.get_rank()] if layout == "dp" else x for x in batch]
        for inputs, targets in zip(*(x.chunk(w.micro_batches) for x in own), strict=True):
            with torch.autocast(w.device, torch.bfloat16, enabled=w.device == "cuda"):
                part_loss = loss(forward(inputs), targets) / w.micro_batches
            part_loss.backward()

    return model, differentiate


def main(name, mode, layout=None):
    w = WORKLOADS[name]
    if w.device == "cuda":  # as a tuned model pads its vocabulary
        w = dataclasses.replace(w, vocab=w.vocab + -w.vocab % 64)
    if layout:
        dist.init_process_group("gloo")
    keep_freed_pages()
    torch.manual_seed(1)
    model, differentiate = distribute(
        w, layout, torch.compile if mode == "compiled" else lambda f: f
    )
    # Split and whole parameters cannot share a fused call.
    kinds = {type(p) for p in model.parameters()}
    groups = [[p for p in model.parameters() if type(p) is kind] for kind in sorted(kinds, key=str)]
    optimizer = torch.optim.AdamW([{"params": group} for group in groups], lr=1e-4, fused=True)
    times = []
    for _ in range(w.steps):
        batch = draw_batch(w)
        began = time.perf_counter()
        differentiate(*batch)
        for group in groups:
            nn.utils.clip_grad_norm_(group, 1.0)
        optimizer.step()
        optimizer.zero_grad()
        if w.device == "cuda":
            torch.cuda.synchronize()
        times.append(1000 * (time.perf_counter() - began))
    if not layout or dist.get_rank() == 0:
        print(statistics.median(times[w.warmup :]))
    if layout:
        dist.destroy_process_group()


if __name__ == "__main__":
    main(*sys.argv[1:])
