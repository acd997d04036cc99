# Bash completion for apt-train. It asks the binary for its commands, options and keys.
# shellcheck shell=bash

# _apt_train_offer COMPGEN_ARGUMENT...: adds what fits the word so far.
_apt_train_offer() {
  mapfile -t -O "${#COMPREPLY[@]}" COMPREPLY < <(compgen "$@" -- "$word")
}

_apt_train_paths() {
  compopt -o filenames 2>/dev/null
  _apt_train_offer "$@"
}

# Completes the KEY of KEY=VALUE, or given a key, its choices.
_apt_train_setting() {
  if [ $# = 0 ]; then
    compopt -o nospace 2>/dev/null
    _apt_train_offer -W "$("$program" --keys | awk '{ print $1 "=" }')"
    return
  fi

  local choices
  choices=$("$program" --keys | awk -v key="$1" '$1 == key { $1 = ""; gsub(/[|]/, " "); print }')
  if [ -n "$choices" ]; then _apt_train_offer -W "$choices"; else _apt_train_paths -f; fi
}

_apt_train() {
  local program=${1/#\~/$HOME} command=train last=$((COMP_CWORD - 1)) word=${COMP_WORDS[COMP_CWORD]}
  local help value joined=
  COMPREPLY=()

  if [[ $COMP_CWORD = 1 && $word != -* || $COMP_CWORD = 2 && ${COMP_WORDS[1]} = help ]]; then
    _apt_train_offer -W "$("$program" --help | sed -n '/^Commands:/,/^$/s/^  \([a-z]*\) .*/\1/p')"
    return
  fi
  [[ ${COMP_WORDS[1]} == -* ]] || command=${COMP_WORDS[1]}
  help=$("$program" "$command" --help 2>/dev/null) || return

  # Bash makes a word of the = in KEY=VALUE and in --option=VALUE.
  if [ "$word" = = ]; then
    word='' joined=yes
  elif [ "${COMP_WORDS[last]}" = = ]; then
    last=$((last - 1)) joined=yes
  fi
  if [[ $joined && ${COMP_WORDS[last]} != -* ]]; then
    _apt_train_setting "${COMP_WORDS[last]}"
    return
  fi

  # A line of the help reads "  -c, --config FILE   the run file".
  value=$(sed -nE 's/^  ((-.),|   ) (--[a-z-]+) ([^ ]+).*/\4 \3 \2/p' <<<"$help" |
    awk -v option="${COMP_WORDS[last]}" '$2 == option || $3 == option { print $1 }')
  case $value in
  KEY=VALUE) _apt_train_setting ;;
  *'|'*) _apt_train_offer -W "${value//|/ }" ;;
  DIR) _apt_train_paths -d ;;
  FILE | PATH | PREFIX | CHECKPOINT) _apt_train_paths -f ;;
  '')
    if [[ $word == -* ]]; then
      _apt_train_offer -W "$(sed -nE 's/^  (-.,|   ) (--[a-z-]+).*/\2/p' <<<"$help")"
    else
      _apt_train_paths -f
    fi
    ;;
  esac
}

complete -F _apt_train apt-train
