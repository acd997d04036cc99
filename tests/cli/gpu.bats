#!/usr/bin/env bats
# The CUDA back end, on the emulator of tests/emulated. Nothing here runs on a GPU.
load helpers

export PROGRAM=$BUILD/tests/apt-train-emulated

setup() {
  [ -x "$PROGRAM" ] || skip "this build has no CUDA, NCCL or BLAS"
  cd "$BATS_TEST_TMPDIR" || return
}

# short FOLDER RANKS CASE [KEY=VALUE]...: three steps.
short() { train "$@" train.steps=3 checkpoint.keep=none; }

# like_cpu RANKS CASE [KEY=VALUE]...
like_cpu() {
  local ranks=$1 config=$2
  shift 2
  rm -rf gpu
  [ -d cpu ] || short cpu 1 "$config" train.device=cpu || return
  short gpu "$ranks" "$config" "$@" && same_to_rounding gpu cpu
}

# through_cudnn RANKS CASE [KEY=VALUE]...: in fp16 it follows the CPU, with no word of a slow path.
through_cudnn() {
  local ranks=$1 config=$2 half=(amp.level=O2 amp.dtype=fp16 amp.loss_scale=256)
  shift 2
  rm -rf cpu half tally
  short cpu 1 "$config" train.device=cpu
  EMULATED_TALLY=tally run -0 short half "$ranks" "$config" "${half[@]}" "$@"
  [[ $output != *warning* && $output != *"cuDNN is not used"* ]]
  follows half/metrics.jsonl cpu/metrics.jsonl fp16
}

@test "selftest finds every GPU kernel right" {
  run -0 "$PROGRAM" selftest --device cuda
  said "cuda, an emulated GPU"
  said "attention_grad" "ok"
}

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

@test "a cuDNN that is wrong or missing is not used" {
  EMULATED_MISSING=cudnn run -0 short missing 1 llama/run.cfg amp.level=O1
  said "without cuDNN" "libcudnn"
  EMULATED_FAULT=mask run -0 short wrong 1 llama/run.cfg amp.level=O1
  said "cuDNN gives a wrong attention"
  same_bits wrong missing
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

@test "the real cuDNN takes the attention graphs, for an A100, an H100 and a B200" {
  local libraries
  libraries=$(sed -n 's/^CUDA_LIBRARY_DIR = //p' "$BUILD/Makefile")
  [ -f "$libraries/stubs/libcuda.so" ] || skip "the toolkit has no stub of the driver"
  ln -s "$libraries/stubs/libcuda.so" libcuda.so.1
  for card in a100:80 h100:90 b200:100; do
    ASAN_OPTIONS=detect_leaks=0 LD_LIBRARY_PATH=$PWD:${LD_LIBRARY_PATH:-} \
      run -0 cudnn-accepts "$SOURCE/tests/gpu/${card%:*}.json" "${card#*:}"
    said "accepts backward, bf16, 16 x 1024"
    [[ $card != h100:* || $output != *REFUSES* ]]
  done
  # Blackwell's own repeatable engine keeps no scores. The one that cuDNN suggests would.
  said "accepts backward, bf16, 16 x 1024" "workspace 0 B"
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

# tallied LIBRARY FILE: the flops that the emulator has counted there.
tallied() { jq -es "map(.$1 // 0) | add" "$2"; }

@test "a GPU draws the release's dropout masks for packed examples" {
  matches 3 dropout parallel.mp=3 parallel.sequence=true
  run -0 train half 1 dropout/run.cfg amp.level=O2 checkpoint.keep=none
  said "cuDNN is not used" "dropout"
  follows half/metrics.jsonl "$CASES/dropout/expected.jsonl" bf16
}

@test "packed examples and masked documents go through cuDNN" {
  write_examples
  sed -i 's/heads = 6;/heads = 4; head_size = 8;/; s/depth = 2/depth = 1/; s/valid = "rows.jsonl";//' examples.cfg
  run -0 "$PROGRAM" plan -c examples.cfg -n 1 -s train.device=cuda -s amp.level=O2 --show program
  [[ $output == *"attention("*positions* ]]
  through_cudnn 1 examples.cfg train.micro_batches=1
  grep -v launches tally | tail -n 20 | jq -es 'any(.cudnn > 0)' # the last step's
  through_cudnn 3 examples.cfg parallel.mp=3 train.micro_batches=2

  # These are more documents than a group has slots.
  write_documents gpt2 "context=36;"
  sed -i 's/seq_len = 12/seq_len = 36/; s/batch = 4/batch = 12; micro_batches = 1/; s/valid = "ids.u16";//
    s/width = 48; depth = 2; heads = 6/width = 8; depth = 1; heads = 1/' documents.cfg
  through_cudnn 1 documents.cfg
}

@test "DPO's pairs go through cuDNN, as its dropout is off" {
  printf '{"prompt": "%0*d", "chosen": "yes", "rejected": "not so"}\n' 9 1 20 2 4 3 >pairs.jsonl
  cat >pairs.cfg <<'END'
model = { use = "gpt2"; vars = { vocab = 257; context = 32; width = 16; depth = 1; heads = 2; dropout = 0.1; }; };
data = { train = "pairs.jsonl"; tokenizer = "bytes"; seq_len = 32; };
train = { batch = 3; };
objective = { type = "dpo"; };
optimizer = { type = "sgd"; lr = 0.1; };
END
  through_cudnn 1 pairs.cfg
}

# write_long_examples: long.cfg, with examples of about 20 and 100 bytes in rows of 128.
write_long_examples() {
  write_examples
  printf '{"prompt": "%0*d", "completion": "yes"}\n' 100 1 20 2 90 3 17 4 >rows.jsonl
  sed 's/heads = 6; kv_heads = 2;/heads = 2; kv_heads = 1; head_size = 8;/; s/depth = 2/depth = 1/
    s/seq_len = 40/seq_len = 128/; s/batch = 9/batch = 4; micro_batches = 1/' examples.cfg >long.cfg
}

@test "a length that cuDNN declines during the run is computed in blocks, with one warning" {
  write_long_examples
  through_cudnn 1 long.cfg
  EMULATED_FAULT=engine run -0 short declined 1 long.cfg amp.level=O2
  said "cuDNN does not take" "at some lengths"
  follows declined/metrics.jsonl cpu/metrics.jsonl bf16
  EMULATED_FAULT=mask run -0 short wrong 1 long.cfg amp.level=O2
  said "cuDNN gives a wrong attention"
}

@test "cuDNN takes windows, over packed examples too" {
  write_long_examples
  for window in 110 30; do
    write_windowed $window
    sed "s|use = \"llama\"|use = \"$PWD/windowed.cfg\"|" long.cfg >near.cfg
    grep -q windowed near.cfg
    through_cudnn 1 near.cfg
  done
}

@test "a backward pass whose scores outgrow the workspace goes through cuDNN in tiles" {
  for mask in causal=true causal=false window=100; do
    cat >tiles.cfg <<END
model = { layers = ({ op = "embedding"; in = "tokens"; rows = 101; size = 16; init = 1; },
  { name = "k"; op = "linear"; size = 8; init = 0.5; },
  { name = "v"; op = "linear"; in = "embedding"; size = 8; init = 0.5; },
  { op = "attention"; in = ["embedding", "k", "v"]; head_size = 8; $mask; },
  { op = "linear"; size = 101; init = 1; }, { op = "cross_entropy"; in = ["linear", "targets"]; }); };
data = { train = "$CASES/gpt2/train.bin"; format = "u16"; seq_len = 516; };
train = { batch = 1; };
optimizer = { type = "sgd"; lr = 0.1; };
END
    short "cpu-$mask" 1 tiles.cfg train.device=cpu
    run -0 short "$mask" 1 tiles.cfg amp.level=O2 amp.dtype=fp16 amp.loss_scale=256
    [[ $output != *cuDNN\ [dg]* ]]
    follows "$mask/metrics.jsonl" "cpu-$mask/metrics.jsonl" fp16
  done
}

@test "products spare multiprocessors only for a pipeline's receives" {
  EMULATED_TALLY=piped short piped-run 2 mlp/run.cfg parallel.pp=2
  EMULATED_TALLY=halved short split-run 2 mlp/run.cfg parallel.dp=2
  jq -en "$(tallied sparing piped) > 0 and $(tallied sparing halved) == 0"
}

@test "cuDNN takes attention's scale, and leaves a softcap or a mask of keys to the products" {
  with() {
    sed "$2" "$SOURCE/models/llama.cfg" >"$1.cfg"
    short "cpu-$1" 1 llama/run.cfg model.use="$PWD/$1.cfg" train.device=cpu
    EMULATED_TALLY=$1.tally run -0 short "$1" 1 llama/run.cfg model.use="$PWD/$1.cfg" amp.level=O2
    follows "$1/metrics.jsonl" "cpu-$1/metrics.jsonl" bf16
  }
  with scaled 's/op = "attention";/& scale = 0.1;/'
  [[ $output != *warning* ]]
  [ "$(tallied cudnn scaled.tally)" -gt 0 ]
  with capped 's/op = "attention";/& softcap = 0.1;/'
  said "cuDNN is not used" "a softcap"
  with masked 's/"k_rope", "v"/&, "tokens"/'
  said "cuDNN is not used" "a mask of keys"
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
