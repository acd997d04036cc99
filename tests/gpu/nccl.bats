#!/usr/bin/env bats
# The real NCCL, which one card is enough for. tests/gpu/run starts this.
load helpers
gpu=(train.device=cuda train.timeout=60)

export PROGRAM=$BATS_TEST_DIRNAME/as-own-host

# over_nccl RANKS CASE [KEY=VALUE]...
over_nccl() {
  run -0 matches "$@" "${gpu[@]}"
  [[ $output != *"through MPI"* ]]
}

@test "llama under ZeRO 3" { over_nccl 2 llama parallel.dp=2 parallel.zero=3; }
@test "mlp on uneven ranks" { over_nccl 3 mlp parallel.mp=3; }

@test "gpt2 in a zero-bubble pipeline of split stages" {
  over_nccl 4 gpt2 parallel.{mp,pp}=2 parallel.sequence=true parallel.schedule=zb-v train.micro_batches=2
}
