# Runs the manual's examples.

# examples PAGE...: the commands in their displays, one on each line.
examples() {
  sed -n -e '/^\.Bd -literal/,/^\.Ed/p' -e 's/^\.Dl //p' "$@" | sed 's/\\e/\\/g; s/\\(dq/"/g; s/\\&//g' |
    sed -e ':join' -e '/\\$/{N; s/\\\n *//; b join}' | grep -E '^(mpirun .* )?apt-train '
}

# The shipped examples, with a gpt.cfg that trains in a moment.
copy_configs() {
  cp -r "$SOURCE/configs/." .
  rm -f corpus.txt
  head -c 40000 "$BUILD/examples/corpus.txt" >corpus.txt
  mv gpt.cfg shipped.cfg
  echo 'extends = "shipped.cfg"; model = { vars = { width = 16; }; }; data = { seq_len = 8; };
    train = { steps = 12; };' >gpt.cfg
}

# try: runs each line of the input.
try() {
  local line count=0
  while read -r line; do
    echo "\$ $line"
    eval "${line/#mpirun -n/on}" </dev/null >/dev/null
    count=$((count + 1))
  done
  [ "$count" -gt 0 ]
}
