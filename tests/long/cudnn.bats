#!/usr/bin/env bats
# Long attention under parallel.cp, on the emulated GPU.
# shellcheck disable=SC2154 # Bats sets output
load ../cli/helpers

# Fifteen heads share their keys, so the backward pass needs several rows of tiles, the last one short.
@test "cuDNN takes a range of queries in tiles, and a note says when it cannot" {
  use_emulator
  for row in "true 512" "false 256"; do
    read -r causal length <<<"$row"
    cat >ranges.cfg <<END
model = { layers = ({ op = "embedding"; in = "tokens"; rows = 101; size = 120; init = 1; },
  { name = "k"; op = "linear"; size = 8; init = 0.2; },
  { name = "v"; op = "linear"; in = "embedding"; size = 8; init = 0.2; },
  { op = "attention"; in = ["embedding", "k", "v"]; head_size = 8; causal = $causal; },
  { op = "linear"; size = 101; init = 1; }, { op = "cross_entropy"; in = ["linear", "targets"]; }); };
data = { train = "$CASES/gpt2/train.bin"; format = "u16"; seq_len = $length; };
train = { batch = 1; steps = 1; };
optimizer = { type = "sgd"; lr = 0.1; };
END
    train "cpu-$causal" 1 ranges.cfg train.device=cpu
    EMULATED_TALLY=$causal.tally run -0 train "$causal" 2 ranges.cfg parallel.cp=2 amp.level=O2 amp.dtype=fp16 amp.loss_scale=256
    [[ $output != *cuDNN\ [dgi]* ]] # the rehearsal has compared them with the products' results
    jq -es 'any(.cudnn > 0)' "$causal.tally"
    follows "$causal/metrics.jsonl" "cpu-$causal/metrics.jsonl" fp16
  done
  sed -i 's/causal = false/window = 100/' ranges.cfg
  run -0 "$PROGRAM" plan -c ranges.cfg -n 2 -s parallel.cp=2 -s train.device=cuda -s amp.level=O2
  said "cuDNN is not used" "a window, where cp does not divide the heads"
}
