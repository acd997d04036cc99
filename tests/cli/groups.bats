#!/usr/bin/env bats
# optimizer.groups.
load helpers

setup() {
  cd "$BATS_TEST_TMPDIR" || return
  cat >run.cfg <<END
model = { use = "gpt2"; vars = { vocab = 300; width = 24; depth = 2; heads = 3; ffn = 40; context = 8; }; };
data = { train = "$CASES/gpt2/train.bin"; format = "u16"; seq_len = 8; };
train = { steps = 4; batch = 6; };
optimizer = { lr = 0.01; };
END
}

groups() { echo "optimizer.groups=($1)"; }

@test "a group of all the parameters is the same as the run's own settings" {
  train scaled 1 run.cfg "$(groups '{ parameters = ["*"]; lr_scale = 4; }')"
  train faster 1 run.cfg optimizer.lr=0.04
  agree <(jq -c 'del(.lr)' scaled/metrics.jsonl) <(jq -c 'del(.lr)' faster/metrics.jsonl) 0 0
  train grouped 1 run.cfg optimizer.momentum=0.9 "$(groups '{ parameters = ["*"]; type = "sgd"; }')"
  train plain 1 run.cfg optimizer.momentum=0.9 optimizer.type=sgd
  same_bits grouped plain
}

@test "the last match wins, and a rate of zero holds a parameter still" {
  train still 1 run.cfg optimizer.weight_decay=0.5 \
    "$(groups '{ parameters = ["block.*"]; lr_scale = 0; }, { parameters = ["block.1"]; }')"
  train frozen 1 run.cfg optimizer.weight_decay=0.5 train.freeze=block.0
  agree <(jq -c '{loss}' still/metrics.jsonl) <(jq -c '{loss}' frozen/metrics.jsonl) 1e-6 0
}

@test "a group's own weight decay reaches vectors too" {
  train run 1 run.cfg optimizer.weight_decay=5
  train matrices 1 run.cfg "$(groups '{ parameters = ["*"]; weight_decay = 5; },
    { parameters = ["block.*.*.*.bias", "block.*.*.norm", "norm"]; weight_decay = 0; }')"
  same_bits matrices run
  train all 1 run.cfg "$(groups '{ parameters = ["*"]; weight_decay = 5; }')"
  differ all/metrics.jsonl run/metrics.jsonl
}

@test "groups give one rank's result under any layout, and resume under another" {
  local mixed=(optimizer.momentum=0.5 "$(groups '{ parameters = ["embed", "block.1.mlp"]; type = "sgd"; lr_scale = 9; }')")
  train one 1 run.cfg "${mixed[@]}"
  train run 8 run.cfg "${mixed[@]}" parallel.mp=2 parallel.dp=2 parallel.pp=2 parallel.zero=3 --stop-at=2
  run -2 train run 1 run.cfg
  said "other settings" "optimizer.groups"
  train run 3 run.cfg optimizer.momentum=0.5 parallel.dp=3 parallel.zero=1 \
    "$(groups '{ lr_scale = 9.0; type = "sgd"; parameters = ["embed", "block.1.mlp"]; }')"
  same_to_rounding run one
}

@test "a group that would do nothing is refused" {
  run -2 train run 1 run.cfg "$(groups '{ parameters = ["embed.wieght"]; }')"
  said "matches no parameter" "embed.weight"
  run -2 train run 1 run.cfg train.freeze=embed "$(groups '{ parameters = ["embed"]; }')"
  said "only parameters that do not train"
  run -2 train run 1 run.cfg "$(groups '{ parameters = ["embed"]; }, { parameters = ["*"]; }')"
  said "the last match wins"
  run -2 train run 1 run.cfg "$(groups '{ lr_scale = 2; }')"
  said "a group needs parameters"
  run -2 train run 1 run.cfg "$(groups '{ parameters = ["embed"]; lr = 2; }')"
  said '"lr"'
  run -2 train run 1 run.cfg "$(groups '{ parameters = ["embed"]; lr_scale = -1; }')"
  said "lr_scale is -1"
  run -2 train run 1 run.cfg "$(groups '"embed"')"
  said "group"
}
