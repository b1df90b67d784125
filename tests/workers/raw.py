"""A worker with no package. Each message is what to write, with TURN for the turn's number."""

import json
import sys

print(json.dumps({"type": "ready", "version": 1}))
for line in map(json.loads, sys.stdin):
    if line["type"] == "ping":
        print('{"type": "pong"}')
    elif line["type"] == "cancel":
        print(json.dumps({"type": "error", "turn": line["turn"]}))
    elif line["type"] == "turn":
        text = line["message"]["parts"][0]["text"]
        while text.startswith("forever "):
            sys.stdout.write(text[8:].replace("TURN", str(line["turn"])) * 1000)
        print(text.replace("TURN", str(line["turn"])))
