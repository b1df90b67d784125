"""Our client, through the command line, against an agent on each official SDK, in a current and a 0.3 release."""

import json
import socket
import subprocess
import time
from contextlib import contextmanager

import pytest
from servers import ROOT

AGENTS = ROOT / "tests/sdk/agents"
COMMANDS = {
    "python": [ROOT / "target/venv/bin/python", AGENTS / "current.py"],
    "python-0.3": [ROOT / "target/venv-0.3/bin/python", AGENTS / "legacy.py"],
    "javascript": ["node", AGENTS / "current.mjs"],
    "javascript-0.3": ["node", AGENTS / "legacy.mjs"],
}


def fondaco(*arguments):
    run = subprocess.run([ROOT / "target/debug/fondaco", *arguments], capture_output=True, text=True, timeout=60)
    return run.returncode, run.stdout, run.stderr


@contextmanager
def agent(name, mode):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    url = f"http://127.0.0.1:{port}"
    with subprocess.Popen([*COMMANDS[name], str(port), mode]) as server:
        try:
            deadline = time.monotonic() + 60
            while fondaco("card", url)[0] != 0:
                assert server.poll() is None and time.monotonic() < deadline
                time.sleep(0.1)
            yield url
        finally:
            server.kill()


@pytest.mark.parametrize("mode", ["streaming", "plain"])
@pytest.mark.parametrize("name", COMMANDS)
def test_send_stream_second_turn_and_cancel(name, mode):
    with agent(name, mode) as url:
        for binding in ("jsonrpc", "rest", "grpc") if name == "python" else ("jsonrpc", "rest"):
            target = [url, "--binding", binding]
            assert fondaco("call", *target, "héllo") == (0, "héllo, twice", "")
            updates = [json.loads(line) for line in fondaco("call", *target, "x", "--json")[1].splitlines()]
            assert sum("artifactUpdate" in update for update in updates) == (2 if mode == "streaming" else 0)

            first, second = (fondaco("call", *target, "ask") for _ in range(2))
            assert first[0] == 6 and first[2].startswith("Size?\n")
            answered, canceled = first[2].split()[-1], second[2].split()[-1]
            assert fondaco("call", *target, "large", "--task", answered) == (0, "large, twice", "")
            assert fondaco("task", "watch", *target, answered) == (0, "large, twice", "")
            assert fondaco("task", "cancel", *target, canceled) == (0, "canceled\n", "")
            assert fondaco("task", "get", *target, canceled)[0] == 7
            assert fondaco("task", "get", *target, "unknown")[0] == 4
