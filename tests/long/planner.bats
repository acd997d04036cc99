#!/usr/bin/env bats
# A machine that is measured, and a search over many ranks.
load ../cli/helpers

@test "selftest describes the machine, and plan reads the description" {
  on 2 apt-train selftest --device cpu --to here.cfg
  grep -q '^ranks_per_node = 2;' here.cfg
  apt-train plan -c "$CASES/gpt2/wide.cfg" -n 2 -s parallel.cluster=here.cfg --json |
    jq -e '.measured and .step_ms > 1 and (.runners_up | length) > 0'
}

@test "a level of ZeRO is not passed over because another waits for the network" {
  cat >wide.cfg <<'END'
model = { use = "gpt2"; vars = { vocab = 131072; context = 4096; width = 8192; depth = 84; heads = 64; }; };
data = { seq_len = 4096; }; train = { batch = 384; }; amp = { level = "O2"; };
parallel = { cluster = "h100"; mp = 8; pp = 2; schedule = "auto"; sequence = true; };
END
  set=$(apt-train plan -c wide.cfg -n 768 -s parallel.zero=3 -s parallel.schedule=interleaved -s parallel.chunks=8 --json | jq -e .step_ms)
  apt-train plan -c wide.cfg -n 768 --json | jq -e "(.step_ms | numbers) <= 1.02 * $set"
}
