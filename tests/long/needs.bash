# lacks [root] COMMAND...: prints the first that is missing, and fails if none is.
lacks() {
  local need
  for need in "$@"; do
    if [ "$need" = root ]; then [ "$(id -u)" = 0 ]; else type -P "$need" >/dev/null; fi && continue
    echo "$need"
    return 0
  done
  return 1
}

# needs [root] COMMAND...: skips the test if one is missing. Bats 1.8 cannot skip in setup_file.
needs() {
  local lacking
  if lacking=$(lacks "$@"); then skip "this needs $lacking"; fi
}
