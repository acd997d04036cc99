#!/usr/bin/env bats
# The CUDA back end, on the emulator of tests/emulated. Nothing here runs on a GPU.
load helpers
load emulator

@test "convolutions on GPUs match PyTorch, also split by channels" {
  matches 1 conv train.micro_batches=2
  matches 4 conv parallel.mp=2 parallel.dp=2
}

@test "a GPU unfolds a batch that is too large for its workspace in parts" {
  cat >wide.cfg <<'EOF'
model = { layers = (
  { name = "first"; op = "conv2d"; in = "image"; size = 2; kernel = 1; init = 1; },
  { op = "conv2d"; size = 1; kernel = 23; padding = 22; },
  { op = "tanh"; }, { op = "abs"; }, { op = "average"; }
); };
train = { batch = 7; micro_batches = 1; }; optimizer = { type = "sgd"; lr = 0.01; };
data = { train = "shapes.safetensors"; };
EOF
  cp "$BUILD/examples/shapes.safetensors" .
  like_cpu 1 wide.cfg
}

@test "an adapter on two GPUs trains as in PEFT" {
  train run 2 peft/run.cfg parallel.mp=2
  agree run/metrics.jsonl "$CASES/peft/gpt2/expected.jsonl" 1e-5 2e-5
}

@test "one GPU matches PyTorch, and is near it in 16 bits through cuDNN" {
  matches 1 llama
  run -0 train half 1 gpt2/run.cfg amp.level=O2 checkpoint.keep=none
  said "cuDNN"
  [[ $output != *warning* ]]
  follows half/metrics.jsonl "$CASES/gpt2/expected.jsonl" bf16
  train atomic 1 gpt2/run.cfg amp.level=O2 checkpoint.keep=none train.deterministic=false
  same_bits atomic half
  run -0 short fast 1 mlp/run.cfg amp.tf32=true
  said "cuda" "TF32"
}

@test "NCCL gives the CPU's result, with its dropout, in every order of the streams" {
  for order in kernels-first transfers-first serial; do
    EMULATED_ORDER=$order like_cpu 4 gpt2/seeded.cfg parallel.mp=2 parallel.pp=2 \
      parallel.sequence=true parallel.schedule=zb-v train.micro_batches=2
  done
  EMULATED_ORDER=random like_cpu 3 gpt2/seeded.cfg parallel.dp=3 parallel.zero=3
}

@test "ranks that share a card, or lack NCCL, go through MPI" {
  EMULATED_GPUS=1 run -0 like_cpu 4 llama/run.cfg parallel.mp=2 parallel.pp=2 parallel.sequence=true
  said "through MPI" "share a GPU"
  run -0 like_cpu 2 llama/run.cfg parallel.dp=2 'parallel.devices=[3,3]'
  said "through MPI" "share a GPU"
  EMULATED_MISSING=nccl run -0 like_cpu 2 llama/run.cfg parallel.dp=2
  said "through MPI" "libnccl"
}

@test "further axes, ZeRO's groups and partial outputs work over NCCL and through MPI" {
  local axes=(parallel.mp=2 parallel.axes.x=2 'parallel.shard=({layer="relu";partial=["mp"];},
    {layer="fc2";weight=["x","mp"];}, {layer="fc3";weight=["-","mp+x"];})')
  local groups=(parallel.dp=4 parallel.zero=3 parallel.zero_group=2 train.micro_batches=2)
  EMULATED_ORDER=random like_cpu 4 mlp/run.cfg "${axes[@]}"
  EMULATED_MISSING=nccl like_cpu 4 mlp/run.cfg "${axes[@]}"
  rm -r cpu
  EMULATED_ORDER=random like_cpu 4 llama/run.cfg "${groups[@]}"
  EMULATED_MISSING=nccl like_cpu 4 llama/run.cfg "${groups[@]}"
}

@test "a CPU stage feeds a stage of two GPUs" {
  like_cpu 3 gpt2/seeded.cfg 'parallel.meshes=({device="cpu";},{mp=2;})' train.micro_batches=2
}

@test "a run moves between a GPU and the CPU, and both write the same text" {
  local text=(data.train="$SOURCE/README.md" data.valid= data.format=text model.vars.vocab=256 train.steps=3)
  train whole 1 gpt2/seeded.cfg "${text[@]}" train.device=cpu
  train moved 1 gpt2/seeded.cfg "${text[@]}" train.device=cpu --stop-at=1
  train moved 1 gpt2/seeded.cfg "${text[@]}" --stop-at=2
  train moved 1 gpt2/seeded.cfg "${text[@]}" train.device=cpu
  same_to_rounding moved whole
  "$PROGRAM" sample whole --prompt "apt" --tokens 20 >on-gpu
  EMULATED_GPUS=0 "$PROGRAM" sample whole --prompt "apt" --tokens 20 >on-cpu
  cmp on-gpu on-cpu
}

# planted FAULT STATUS RANKS CASE [KEY=VALUE]...: one step is the CPU's. With the fault it ends
# with that status, after writing its row in the folder `faulty`.
planted() {
  local fault=$1 expected=$2 ranks=$3 config=$4
  shift 4
  like_cpu "$ranks" "$config" "$@"
  EMULATED_FAULT=$fault run "-$expected" train faulty "$ranks" "$config" "$@" train.steps=1 checkpoint.keep=none
}

# off KEY: the faulty step has a finite value there, which is over 1% from the CPU's.
off() { holds faulty "(.[0].$1 / $(jq -s ".[0].$1" cpu/metrics.jsonl) - 1 | fabs) > 0.01"; }

@test "planted: kernels that do not wait for a transfer read an unfinished sum" {
  planted kernel-wait 70 2 mlp/run.cfg parallel.mp=2
  [[ $output == *"ncclCommAbort requires every_transfer_was_awaited"* ]]
  off loss
}

@test "planted: a transfer that does not wait for its kernel sends stale addends" {
  EMULATED_ORDER=transfers-first planted transfer-wait 70 2 mlp/run.cfg parallel.mp=2
  [[ $output == *"requires source_was_left_alone"* ]]
}

@test "planted: without barriers, the block's sum for the norm is wrong" {
  planted barrier 0 1 mlp/run.cfg
  off grad_norm
}

@test "planted: a transposed operand gives another norm" {
  planted transpose 0 1 gpt2/run.cfg
  off grad_norm
}

@test "planted: a send that nobody receives ends in a timeout" {
  EMULATED_FAULT=send run -1 short lost 2 mlp/run.cfg parallel.pp=2 train.timeout=2 data.valid=
  [[ $output == *"at step 1"*"waited 2 s for rank"* ]]
}

@test "GPUs that were asked for, or given, must work" {
  EMULATED_GPUS=0 run -2 short run 2 mlp/run.cfg train.device=cuda
  said "cannot use a GPU" "no GPU is visible"
  EMULATED_GPUS=0 CUDA_VISIBLE_DEVICES=0,1 run -2 short run 1 mlp/run.cfg
  said "CUDA_VISIBLE_DEVICES gives rank 0 GPUs"
  EMULATED_MISSING=cublas run -2 short run 1 mlp/run.cfg
  said "libcublasLt" "LD_LIBRARY_PATH"
  EMULATED_GPUS=2 run -2 short run 2 mlp/run.cfg 'parallel.devices=[0,2]'
  said "names GPU 2" "0 to 1"
  run -2 short run 2 mlp/run.cfg 'parallel.devices=[0]'
  said "has 1 entries"
  run -2 short run 1 mlp/run.cfg 'parallel.devices=[0]' train.device=cpu
  said "parallel.devices has no effect"
  EMULATED_GPUS=0 run -0 short run 1 mlp/run.cfg
  said "cpu" "no GPU is visible"
}

@test "a GPU packs examples, and scores only the rows with a target, in chunks" {
  write_examples
  like_cpu 1 examples.cfg train.micro_batches=2
  like_cpu 4 examples.cfg parallel.mp=2 parallel.pp=2 parallel.schedule=zb-h1 train.micro_batches=3
  rm -r cpu
  cat >rows.cfg <<END
model = { layers = ({ op = "embedding"; in = "tokens"; rows = 101; size = 4; init = 1; },
  { op = "linear"; size = 101; }, { op = "cross_entropy"; in = ["linear", "targets"]; }); };
data = { train = "$CASES/gpt2/train.bin"; format = "u16"; seq_len = 100; };
train = { batch = 42; micro_batches = 1; };
optimizer = { type = "sgd"; lr = 1; };
END
  like_cpu 1 rows.cfg
}

@test "a GPU's accuracy breaks ties as the CPU's does, also over a split vocabulary" {
  write_bigrams
  "$PROGRAM" eval -c bigrams.cfg -s train.device=cuda --json | jq -e ".valid_accuracy == $(bigram_accuracy)"
  on 2 "$PROGRAM" eval -c bigrams.cfg -s train.device=cuda -s parallel.mp=2 -s amp.level=O2 --json |
    jq -e ".valid_accuracy == $(bigram_accuracy)"
}

@test "a GPU draws the release's dropout masks for packed examples" {
  matches 3 dropout parallel.mp=3 parallel.sequence=true
  run -0 train half 1 dropout/run.cfg amp.level=O2 checkpoint.keep=none
  said "cuDNN is not used" "dropout"
  follows half/metrics.jsonl "$CASES/dropout/expected.jsonl" bf16
}

@test "products spare multiprocessors only for a pipeline's receives" {
  EMULATED_TALLY=piped short piped-run 2 mlp/run.cfg parallel.pp=2
  EMULATED_TALLY=halved short split-run 2 mlp/run.cfg parallel.dp=2
  jq -en "$(tallied sparing piped) > 0 and $(tallied sparing halved) == 0"
}

@test "a GPU masks documents and windows, and skips the blocks that they hide" {
  write_documents gpt2 "context=12;"
  like_cpu 2 documents.cfg parallel.mp=2 parallel.sequence=true

  write_windowed 5
  short plain 1 llama/run.cfg model.use="$PWD/windowed.cfg" train.device=cpu
  run -0 short windowed 1 llama/run.cfg model.use="$PWD/windowed.cfg" amp.level=O2
  [[ $output != *"cuDNN is not used"* && $output != *warning* ]]
  follows windowed/metrics.jsonl plain/metrics.jsonl bf16

  rm -r cpu
  for _ in {1..8}; do head -c 282 ids.u16; done >long.u16
  sed 's/ids.u16"; valid = "ids.u16/long.u16/; s/seq_len = 12/seq_len = 600/; s/batch = 4/batch = 1/
    s/"gpt2"/"llama"/; s/context=12;//; s/width = 48; depth = 2; heads = 6/width = 8; depth = 1; heads = 2/' \
    documents.cfg >long.cfg
  EMULATED_TALLY=masked like_cpu 1 long.cfg
  EMULATED_TALLY=open short whole 1 long.cfg data.document_mask=false
  EMULATED_TALLY=window short near 1 long.cfg data.document_mask=false model.use="$PWD/windowed.cfg"
  jq -en "([$(tallied cublas masked), $(tallied cublas window)] | max) < 0.7 * $(tallied cublas open)"
}

@test "products that cuBLASLt declines are computed in fp32, with one warning" {
  EMULATED_FAULT=kernel run -0 train half 1 mlp/run.cfg amp.level=O2 checkpoint.keep=none
  said "warning: cuBLASLt has no bf16 kernel" "slow"
  follows half/metrics.jsonl "$CASES/mlp/expected.jsonl" bf16
}

@test "a kernel that hangs ends in a timeout, without NCCL too" {
  EMULATED_FAULT=hang run -1 short stuck 1 mlp/run.cfg train.timeout=1 data.valid=
  said "waited 1 s for the GPU"
}

@test "ranks on one card use NCCL if it takes them to be on different hosts" {
  # shellcheck disable=SC2016 # each rank expands them
  printf '#!/bin/sh\nNCCL_HOSTID=$OMPI_COMM_WORLD_RANK$PMI_RANK exec "%s" "$@"\n' "$PROGRAM" >apart
  chmod +x apart
  PROGRAM=$PWD/apart EMULATED_GPUS=1 run -0 like_cpu 2 mlp/run.cfg parallel.dp=2
  [[ $output != *"through MPI"* ]]
}

@test "the emulator meters what kernels read and write, and a GPU's norm adds to its accumulators" {
  cat >meter.cfg <<END
model = { layers = ({ op = "embedding"; in = "tokens"; rows = 101; size = 1024; }, { op = "layer_norm"; },
  { op = "linear"; size = 101; bias = false; }, { op = "cross_entropy"; in = ["linear", "targets"]; }); };
data = { train = "$CASES/gpt2/train.bin"; format = "u16"; seq_len = 64; };
train = { batch = 4; micro_batches = 2; };
optimizer = { type = "sgd"; lr = 0.1; };
END
  run -0 "$PROGRAM" plan -c meter.cfg -n 1 -s train.device=cuda --show program
  said "+= norm_grad("
  [[ $output != *"accumulate("* ]]

  sed 's/{ op = "layer_norm"; },/& { op = "tanh"; },/' meter.cfg >more.cfg
  for model in meter more; do
    EMULATED_DRY=1 EMULATED_METER=1 EMULATED_TALLY=$model.tally short $model 1 $model.cfg
  done
  # tanh reads one tensor and writes one, and its gradient reads two. Pages at the ends add a little.
  jq -en "($(tallied bytes more.tally) - $(tallied bytes meter.tally)) / (3 * 4 * 64 * 1024 * 4) | . > 4.95 and . < 5.1"
}
