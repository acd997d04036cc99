#!/usr/bin/env bats
# Attention through cuDNN. One test asks the real library; the others run on the emulator.
# shellcheck disable=SC2154 # Bats sets output
load helpers
load emulator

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

@test "a cuDNN that is wrong or missing is not used" {
  EMULATED_MISSING=cudnn run -0 short missing 1 llama/run.cfg amp.level=O1
  said "without cuDNN" "libcudnn"
  EMULATED_FAULT=mask run -0 short wrong 1 llama/run.cfg amp.level=O1
  said "cuDNN gives a wrong attention"
  same_bits wrong missing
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
