# Reads GGUF files.

# gguf FILE: its keys as a JSON object. "tensors" has each one's shape from the innermost, its
# type's number and its offset, which counts from "start".
gguf() {
  od -An -v -tu1 -N 200000 "$1" | LC_ALL=C awk '
    function whole(size,  i, n) { for (i = 0; i < size; i++) n += byte[at++] * 256 ^ i; return n + 0 }
    function real(  n, power) {
      n = whole(4); power = int(n / 2 ^ 23) % 256
      return n % 2 ^ 31 ? (n < 2 ^ 31 ? 1 : -1) * (1 + n % 2 ^ 23 / 2 ^ 23) * 2 ^ (power - 127) : 0
    }
    function text(  n, c, out) {
      for (n = whole(8); n > 0; n--) { c = whole(1); out = out sprintf(c < 32 || c == 34 || c == 92 ? "\\u%04x" : "%c", c) }
      return "\"" out "\""
    }
    function list(type, n,  out) { for (; n > 0; n--) out = out value(type) (n > 1 ? "," : ""); return "[" out "]" }
    function value(type) {
      if (type == 6) return sprintf("%.7g", real())
      if (type == 7) return whole(1) ? "true" : "false"
      if (type == 8) return text()
      if (type == 9) { type = whole(4); return list(type, whole(8)) }
      return sprintf("%.0f", whole(type == 10 ? 8 : 4))
    }
    { for (i = 1; i <= NF; i++) byte[count++] = $i }
    END {
      if (whole(4) != 1179993927 || whole(4) != 3) exit 1
      tensors = whole(8); printf "{"
      for (keys = whole(8); keys > 0; keys--) { printf "%s:", text(); printf "%s,", value(whole(4)) }
      for (; tensors > 0; tensors--) {
        name = text(); shape = list(10, whole(4)); type = whole(4)
        listed = listed name ":{\"shape\":" shape ",\"type\":" type ",\"offset\":" value(10) "}" (tensors > 1 ? "," : "")
      }
      printf "\"tensors\":{%s},\"start\":%d}\n", listed, int((at + 31) / 32) * 32
    }'
}

# has FILE FILTER: the jq filter is true of that object, whose keys lose their "tokenizer.ggml.".
has() {
  gguf "$1" | jq -e "with_entries(.key |= ltrimstr(\"tokenizer.ggml.\")) | $2" >/dev/null || {
    gguf "$1" | jq -c 'map_values(if type == "array" then .[:9] else . end)'
    return 1
  }
}

# gguf_rows FILE TENSOR: the numbers of an f32 tensor, a row on each line. A vector has one in each.
gguf_rows() {
  local begin width rows
  read -r begin width rows < <(gguf "$1" | jq -r --arg name "$2" '.start as $start | .tensors[$name]
    | [$start + .offset, ([1] + .shape)[-2:][]] | @tsv')
  od -An -v -tf4 -w"$((4 * width))" -j "$begin" -N "$((4 * width * rows))" "$1" | grep .
}

# stored_rows FOLDER TENSOR: the same, of a model.safetensors.
stored_rows() {
  local file=$1/model.safetensors begin end width
  read -r begin end width < <(header_of "$file" | jq -r --arg name "$2" '.[$name] | [.data_offsets[], .shape[1] // 1] | @tsv')
  od -An -v -tf4 -w"$((4 * width))" -j "$((8 + $(od -An -N4 -tu4 "$file") + begin))" -N "$((end - begin))" "$file" | grep .
}
