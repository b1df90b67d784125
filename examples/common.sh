# For the `run` of an example: goes to a new folder with a copy of its fondaco.toml, and cleans up at the end.
if [ -z "${FONDACO:-}" ]; then
  cargo build --locked --manifest-path "$example/../../Cargo.toml" --bin fondaco
  FONDACO=$example/../../target/debug/fondaco
fi
fondaco() { "$FONDACO" "$@"; }
show() { printf '\n$ %s\n' "$*" && "$@"; }
# Waits for the line in which a server says where it listens.
address_in() {
  for _ in $(seq 600); do grep -m1 -o '127.0.0.1:[0-9]*' "$1" && return || sleep 0.1; done
  cat "$1" >&2 && return 1
}

folder=$(mktemp -d)
trap 'kill $(jobs -p) 2>/dev/null; wait; rm -r "$folder"' EXIT
cd "$folder" && touch server.log
[ ! -f "$example/fondaco.toml" ] || cp "$example/fondaco.toml" .
export XDG_STATE_HOME=$folder

serve() {
  "$FONDACO" serve --listen 127.0.0.1:0 >server.log 2>&1 &
  url=http://$(address_in server.log)
}
