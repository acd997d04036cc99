# Shared by the tests of preview, validation and eval.

# write_chats: chats.cfg, which tunes the tiny chat model on 12 chats, and validates on 5 others.
write_chats() {
  jq -c '{messages: [{role: "user", content: .prompt}, {role: "assistant", content: .chosen[1:]}]}' \
    "$CASES/chat/pairs.jsonl" >all.jsonl
  sed -n 1,12p all.jsonl >chats.jsonl
  sed -n 13,17p all.jsonl >valid.jsonl
  cat >chats.cfg <<END
model = { load = "$CASES/chat/hf"; };
data = { train = "chats.jsonl"; valid = "valid.jsonl"; seq_len = 96; };
train = { steps = 4; batch = 4; };
optimizer = { type = "sgd"; lr = 0.05; };
END
}

# near FILTER FILE FILE: the filter gives the same numbers, to rounding, for both files' rows.
near() {
  jq -en --slurpfile a "$2" --slurpfile b "$3" "[[\$a[] | $1], [\$b[] | $1]]"' | (.[0] | length) > 0
    and all(transpose[]; all(.[]; type == "number") and (.[0] - .[1] | fabs) <= 1e-5 * (.[1] | fabs))' >/dev/null || {
    paste -d '\n' "$2" "$3"
    return 1
  }
}
