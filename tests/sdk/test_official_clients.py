"""Each official client, in a current and a 0.3 release, over each binding that it has."""

import json
import subprocess

import pytest
from servers import ROOT, served

CALLERS = ROOT / "tests/sdk/callers"
COMMANDS = {
    "python": [ROOT / "target/venv/bin/python", CALLERS / "current.py"],
    "python-0.3": [ROOT / "target/venv-0.3/bin/python", CALLERS / "legacy.py"],
    "javascript": ["node", CALLERS / "current.mjs"],
    "javascript-0.3": ["node", CALLERS / "legacy.mjs"],
}
CASES = [(caller, binding) for caller in COMMANDS for binding in ("JSONRPC", "HTTP+JSON")] + [("python", "GRPC")]


@pytest.mark.parametrize(("caller", "binding"), CASES)
def test_send_stream_second_turn_webhook_and_cancel(caller, binding):
    settings = json.dumps({"allow": "127.0.0.1"})
    with served([ROOT / "target/debug/scripted_agent", "127.0.0.1:0", "memory", settings]) as url:
        run = subprocess.run([*COMMANDS[caller], url, binding], stdout=subprocess.PIPE, check=True, timeout=60)
    assert json.loads(run.stdout) == {
        "sent": "héllo",
        "streamed": ["0,", "1,", "2,"],
        "asked": "Size?",
        "answered": "blue",
        "webhook": "hook",
        "canceled": True,
    }
