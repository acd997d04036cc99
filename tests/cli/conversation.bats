#!/usr/bin/env bats
# sample --system, and sample --chat without a prompt.
# shellcheck disable=SC2154 # Bats sets stderr
load helpers

# The model's answers depend on the system message, and on the exchange before.
setup_file() {
  export MODEL=$BATS_FILE_TMPDIR/run APT_TRAIN_CACHE=$BATS_FILE_TMPDIR/cache
  cd "$BATS_FILE_TMPDIR" || return
  jq -nc 'def chat: [to_entries[] | {role: ["user", "assistant"][.key % 2], content: .value}];
    {messages: ((["tea", "thé", "more", "milk"], ["sum", "two", "more", "five"], ["wipe", "\u001b[2J"],
      ["a\nb", "both"], ["loop", "z" * 99] | chat),
      (["shout", "TEA"], ["blush", "oh"] | [{role: "system", content: .[0]}] + (["tea", .[1]] | chat)))}' >chats.jsonl
  cat >run.cfg <<END
model = { use = "llama"; vars = { vocab = "data_vocab"; width = 32; depth = 2; heads = 2; ffn = 32; }; };
data = { train = "chats.jsonl"; tokenizer = "$CASES/tokenizer"; template = "chatml"; seq_len = 96; };
train = { steps = 200; batch = 7; }; optimizer = { lr = 0.01; };
END
  apt-train -c run.cfg -o run -q
}

chat() { apt-train sample "$MODEL" --chat --temperature 0 --tokens 12 "$@"; }

@test "each line is answered with the chat so far" {
  prints $'thé\nmilk' chat <<<$'tea\nmore'
  prints $'two\nfive' chat < <(printf '\xef\xbb\xbfsum\r\n\r\n  \r\nmore')
  prints both chat <<<$'a\\\r\nb'
}

@test "--system reaches a prompt, rows of them and a conversation" {
  prints TEA chat --system shout --prompt tea
  prints oh chat --system blush --prompt tea
  prints TEA chat --system shout <<<tea
  chat --system shout --prompts - <<<'{"prompt": "tea"}' | jq -e '.completion == "TEA"'
}

@test "the first answer draws as --prompt does" {
  prints "$(chat --prompt x --temperature 3)" chat --temperature 3 <<<x
}

@test "a full context forgets the oldest exchange, and not the system message" {
  run -0 --separate-stderr chat --system shout --context 56 <<<$'sum\ntea'
  [ "${lines[-1]}" = TEA ]
  output=$stderr said "note" "56 tokens is full" "the oldest exchange"
  run -0 chat --tokens 2 <<<"$(printf 'x%.0s' {1..120})"
  said "warning" "sees only the last 96"
  run -0 chat --tokens 1 <<<tea
  said "note" "cut at --tokens 1"
}

@test "what cannot be a chat is refused" {
  run -2 chat </dev/null
  said "no message" "--prompt"
  run -2 chat < <(printf 'tea\n\xe9\nmore\n')
  said "standard input:2" "not UTF-8"
  [ "${lines[0]}" = thé ]
  [ "${#lines[@]}" = 2 ]
  run -2 chat --context 97 <<<tea
  said "--context" "at most 96"
  run -2 chat --context 50 --prompt tea
  said "--context has no effect"
  run -2 apt-train sample "$MODEL" --system shout --prompt tea
  said "add --chat"
  cp -r "$CASES/tokenizer" words
  echo "{% for m in messages if m.role != 'system' %}{{ m.content }}{% endfor %}" >words/chat_template.jinja
  run -2 chat --tokenizer words --system shout --prompt tea
  said "--system" "leaves out the system message"
}

# on_terminal COMMAND: starts it. What is written to descriptor 8 is typed, and `screen` is what it shows.
on_terminal() {
  mkfifo keys
  TERM=dumb timeout 60 script -qefc "exec $1" /dev/null <keys >screen 3>&- &
  exec 8>keys
}

has_prompts() { [ "$(grep -ac '^> ' screen)" -ge "$1" ]; }

# types KEYS: once the model waits for them.
types() {
  await has_prompts $((typed += 1))
  printf %b "$1" >&8
}

@test "a terminal gets escapes, outlives a bad line, and is left with Ctrl-D" {
  on_terminal "apt-train sample '$MODEL' --chat --temperature 0 --tokens 12"
  types '\xe9\n'
  types 'wipe\n'
  types '\4'
  wait $!
  grep -a "warning: standard input:1: the text is not UTF-8" screen
  grep -aF '\u001b[2J' screen
  run -1 grep -a $'\e' screen
}

has_written() { [ "$(wc -c <screen)" -gt 300 ]; }

@test "Ctrl-C ends an answer, and at the prompt the command" {
  on_terminal "apt-train sample '$MODEL' --chat --temperature 0 --tokens 1000000"
  types 'loop\n'
  await has_written
  printf '\3' >&8
  types '\3'
  status=0
  wait $! || status=$?
  [ "$status" = 130 ]
  run -1 grep -a "cut at" screen
}
