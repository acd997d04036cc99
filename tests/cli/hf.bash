# Shared by the tests of Hugging Face folders.
HF=$CASES/hf

# copy FAMILY [JQ_FILTER]: a folder `model`, with the filter applied to its config.json.
copy() {
  rm -rf model
  cp -r "$HF/$1" model
  jq "${2:-.}" "$HF/$1/config.json" >model/config.json
}

score() { apt-train eval "$@" -c "$HF/run.cfg" --json --quiet | jq .valid_loss; }

# scores_as_run PATH RUN: to rounding, the loss that the run ended with.
scores_as_run() {
  local loss
  loss=$(score "$1")
  holds "$2" "(.[-1].valid_loss - $loss | fabs) < 1e-5"
}

# header FILE FILTER: the jq filter is true of a safetensors file's header.
header() { header_of "$1" | jq -e "$2"; }

greedy() { apt-train sample "$@" --tokenizer bytes --temperature 0; }

# install_copy: bin/apt-train, with a folder of models that the test may change.
install_copy() {
  mkdir -p bin/source
  install "$BUILD/apt-train" bin
  cp -r "$SOURCE/models" "$SOURCE/configs" bin/source
}

# trains_and_exports FAMILY RANKS [KEY=VALUE]...: the case trains as in transformers, and its export
# scores as the run did.
trains_and_exports() {
  train "$1" "$2" hf/run.cfg model.load="$HF/$1" "${@:3}"
  agree "$1/metrics.jsonl" "$HF/$1/expected.jsonl" 1e-5 2e-5
  apt-train export "$1" --to "$1.out" --dtype f32
  scores_as_run "$1.out" "$1"
  jq -e --arg type "$1" '.model_type == $type' "$1.out/config.json"
}
