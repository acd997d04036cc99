# A vocabulary that grows: a larger model.vars.vocab, and data.add_tokens.
# shellcheck disable=SC2154 # Bats sets output
load helpers

HF=$CASES/hf

# values FILE TENSOR: the numbers of an f32 tensor, as a list of rows.
values() {
  local header begin end
  header=$(header_of "$1" | jq -c --arg name "$2" '.[$name]')
  read -r begin end < <(jq -r '.data_offsets | @tsv' <<<"$header")
  od -An -v -tf4 -j "$((8 + $(od -An -N4 -tu4 "$1") + begin))" -N "$((end - begin))" "$1" |
    jq -s --argjson header "$header" '($header.shape[1] // 1) as $width
      | [range(0; length; $width) as $i | .[$i:$i + $width]]'
}

# grown OLD NEW TENSOR ROWS: the new tensor has the old rows, and then their mean up to ROWS.
grown() {
  jq -en --slurpfile old <(values "$1" "$3") --slurpfile new <(values "$2" "$3") --argjson rows "$4" '
    $old[0] as $old | $new[0] as $new | ($old | transpose | map(add / length)) as $mean
    | ($new | length) == $rows and $rows > ($old | length) and $new[:$old | length] == $old
      and all($new[$old | length:][] | [., $mean] | transpose[]; (.[0] - .[1] | fabs) < 1e-6)'
}

# Too small a rate to move a weight.
STILL=(train.steps=1 optimizer.lr=1e-30)

@test "new rows start as the mean of the old, with the same bits under any layout" {
  apt-train export "$HF/llama" --to old --dtype f32
  run -0 train one 1 hf/run.cfg model.load=old model.vars.vocab=700 "${STILL[@]}"
  said "note" "from 257 to 700" "embed.weight and head.weight"
  [[ $output != *warning* ]]
  apt-train export one --to one.out
  grown old/model.safetensors one.out/model.safetensors model.embed_tokens.weight 700
  grown old/model.safetensors one.out/model.safetensors lm_head.weight 700
  while read -r name ranks layout; do
    # shellcheck disable=SC2086
    train "$name" "$ranks" hf/run.cfg model.load=old model.vars.vocab=700 "${STILL[@]}" $layout
    apt-train export "$name" --to "$name.out"
    cmp one.out/model.safetensors "$name.out/model.safetensors"
  done <<'EOF'
rows 3 parallel.mp=3
stages 4 parallel.pp=2 parallel.dp=2 parallel.zero=3
columns 2 parallel.mp=2 parallel.shard=({layer="embed";weight=["-","mp"];})
EOF
}

@test "a tied head's bias grows, and nothing that only has the vocabulary's size" {
  cat >run.cfg <<EOF
model = { vars = { vocab = 257; hidden = 257; }; layers = (
  { name = "embed"; op = "embedding"; in = "tokens"; rows = "vocab"; size = 4; },
  { op = "position"; rows = "hidden"; },
  { name = "head"; op = "linear"; size = "vocab"; tie = "embed.weight"; },
  { op = "softcap"; cap = 30; },
  { op = "cross_entropy"; in = ["softcap", "targets"]; }); };
data = { train = "$CASES/llama/train.bin"; format = "u16"; seq_len = 16; };
train = { steps = 2; batch = 4; }; optimizer = { type = "sgd"; lr = 1; };
EOF
  train old 1 run.cfg
  run -0 train new 1 run.cfg model.load=old model.vars.vocab=259 "${STILL[@]}"
  [[ $output != *warning* ]]
  for name in old new; do apt-train export $name --to $name.out --format safetensors; done
  grown old.out/model.safetensors new.out/model.safetensors embed.weight 259
  grown old.out/model.safetensors new.out/model.safetensors head.bias 259
  run -2 train other 1 run.cfg model.load=old model.vars.vocab=259 model.vars.hidden=259
  said "position.weight is [257, 4] here and [259, 4]"
  run -2 train other 1 run.cfg model.load=new
  said "embed.weight is [259, 4] here and [257, 4]"
  run -2 train old 1 run.cfg model.vars.vocab=259 train.steps=3 --amend
  said "parameters cannot change" "model.vars.vocab"
}

@test "data.add_tokens grows a loaded model for every command, or uses its spare rows" {
  printf 'The <tool> quick </tool> fox. %.0s' {1..20} >text.txt
  cat >data.cfg <<EOF
data = { train = "text.txt"; valid = "text.txt"; seq_len = 16; };
train = { steps = 3; batch = 2; }; optimizer = { lr = 0.01; };
EOF
  cat >base.cfg <<EOF
extends = "data.cfg"; data = { tokenizer = "$CASES/tokenizer"; };
model = { use = "llama"; vars = { vocab = "data_vocab"; width = 8; depth = 1; heads = 2; ffn = 8; }; };
EOF
  echo 'extends = "data.cfg"; data = { add_tokens = ["<tool>", "</tool>"]; };' >tune.cfg
  train base 1 base.cfg
  apt-train export base --to base.out
  for start in base base.out; do
    rm -rf run out
    apt-train plan -c tune.cfg -s model.load=$start -n 1 --json |
      jq -e '.parameters == 2 * 279 * 8 + 7 * 64 + 3 * 8'
    run -0 train run 1 tune.cfg model.load=$start --stop-at=1
    said "note" "from 277 to 279"
    [[ $output != *warning* ]]
    train run 1 tune.cfg model.load=$start
    apt-train export run --to out
    jq -e '.vocab_size == 279' out/config.json
    for scored in "run -c tune.cfg" "out -c tune.cfg" "out -c data.cfg"; do
      # shellcheck disable=SC2086
      loss=$(apt-train eval $scored --json | jq .valid_loss)
      holds run "length == 3 and (.[-1].valid_loss - $loss | fabs) < 1e-6"
    done
    prints "$(apt-train sample run --prompt "<tool>")" apt-train sample out --prompt "<tool>"
  done
  train padded 1 base.cfg model.vars.vocab=280
  run -0 train spare 1 tune.cfg model.load=padded
  [[ $output != *grows* ]]
  apt-train export spare --to spare.out
  jq -e '.vocab_size == 280' spare.out/config.json
}
