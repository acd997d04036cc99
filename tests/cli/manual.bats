#!/usr/bin/env bats
# The manual, the help and the completion against the binary. Unit tests look for keys and ops.
load helpers
load manual

commands() { apt-train --help | sed -n '/^Commands:/,/^$/s/^  \([a-z]*\) .*/\1/p'; }

# section NAME: that subsection of apt-train(1).
section() { sed -n "/^\.Ss $1\$/,/^\.S[hs] /p" "$SOURCE/man/apt-train.1"; }

@test "the manual describes every command, and under it each of its options" {
  [ "$(commands | wc -l)" -ge 9 ]
  for command in $(commands); do
    section "$command" | grep . >described
    section "Common options" >>described
    options=$(apt-train "$command" --help | sed -nE 's/^  (-.,|   ) -(-[a-z-]+).*/\2/p')
    [ -n "$options" ]
    for option in $options; do
      echo "$command -$option"
      grep -qE "Fl $option( |\$)" described
    done
  done
}

@test "the manual describes every variable that is read, and names only keys that exist" {
  grep -rhoE '"APT_TRAIN_[A-Z_]+"' "$SOURCE/src" | tr -d '"' | sort -u >variables
  grep -hoE 'APT_TRAIN_[A-Z_]+' "$SOURCE"/man/*.[157] | sort -u | comm -13 - variables >undescribed
  apt-train --keys | cut -d ' ' -f 1 | sort >keys
  [ -s keys ]
  grep -hoE '(Ic|-s) (model|lora|data|train|objective|optimizer|parallel|amp|eval|checkpoint)\.[a-z0-9_]+' "$SOURCE"/man/*.[157] |
    cut -d ' ' -f 2 | sort -u | comm -23 - keys >unknown
  [ -s variables ]
  run -1 grep . undescribed unknown
}

@test "the examples of apt-train(1) and of the help run" {
  copy_configs
  examples "$SOURCE/man/apt-train.1" | try
  rm -r exported
  for command in $(commands); do apt-train "$command" --help | tail -n 1; done | grep -v selftest | try
}

@test "the README's fine-tune runs as it is written, on a tiny model in place of the hub's" {
  mkdir HuggingFaceTB
  ln -s "$CASES/chat/hf" HuggingFaceTB/SmolLM2-135M-Instruct
  ln -s "$SOURCE/configs" configs
  sed -n '/^.\{3\}sh$/,/^apt-train export/p' "$SOURCE/README.md" | sed 1d | bash -e >/dev/null
  holds runs/pirate '(.[-1].valid_loss | numbers) < .[0].start_valid_loss'
  [ -s pirate/model.safetensors ]
}

@test "the other pages' examples run if they use gpt.cfg, and else are understood" {
  copy_configs
  examples "$SOURCE"/man/*.[57] >all
  grep -E 'plan -c gpt(-2x2x2)?\.cfg' all | try
  sed -E 's/^mpirun .* apt-train /apt-train /; s/ +[#|>&].*//; s/$/ --help/' all | try
}

@test "the manual's run files, and parts of one, make a plan" {
  copy_configs
  cat "$SOURCE"/man/*.[57] | sed 's/\\(dq/"/g' | awk '
    /^\.Ed/ { file = "" }
    opens && /^(model|lora|data|train|objective|optimizer|parallel|amp|eval|checkpoint) = [{]/ {
      print "extends = \"shipped.cfg\";" >(file = "display" ++count ".cfg")
    }
    file { print >file }
    { opens = /^\.Bd -literal/ }'
  for file in display*.cfg; do
    cat "$file"
    # The tokenizers that they name are the reader's own.
    apt-train plan -c "$file" -n 8 -s data.tokenizer="$CASES/tokenizer" >/dev/null
  done
}

# offers WORD...: what completes the last word, split as bash splits it.
offers() {
  COMP_WORDS=(apt-train "$@") COMP_CWORD=$#
  _apt_train apt-train
  echo "${COMPREPLY[*]}"
}

@test "bash completes commands, options, choices, keys and paths" {
  # shellcheck source=../../src/cli/completion.bash
  source "$SOURCE/src/cli/completion.bash"
  mkdir runs && touch 'run one.cfg'
  [ "$(offers e)" = "eval export" ]
  [ "$(offers cache --o)" = "--older-than" ]
  [ "$(offers --f)" = "--fresh --from" ]
  [ "$(offers sample runs --top)" = "--top-k --top-p" ]
  [ "$(offers plan --show p)" = "placements program" ]
  [ "$(offers export --dtype = b)" = "bf16" ]
  [ "$(offers -s optimizer.cl)" = "optimizer.clip=" ]
  [ "$(offers -s amp.level =)" = "O0 O1 O2" ]
  [ "$(offers -s parallel.schedule = zb)" = "zb-h1 zb-v" ]
  [ "$(offers -c 'run o')" = "run one.cfg" ]
  [ "$(offers -o r)" = "runs" ]
  [ "$(offers --stop-at '')" = "" ]
}
