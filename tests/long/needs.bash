# needs [root] COMMAND...: skips the test, or in setup_file all tests, if one is lacking.
needs() {
  local need
  for need in "$@"; do
    if [ "$need" = root ]; then [ "$(id -u)" = 0 ]; else type -P "$need" >/dev/null; fi ||
      skip "this needs $need"
  done
}
