"""Servers as real processes."""

import socket
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
FONDACO = ROOT / "target/debug/fondaco"
AGENTS = ROOT / "tests/sdk/agents"
OFFICIAL_AGENTS = {
    "python": [ROOT / "target/venv/bin/python", AGENTS / "current.py"],
    "python-0.3": [ROOT / "target/venv-0.3/bin/python", AGENTS / "legacy.py"],
    "javascript": ["node", AGENTS / "current.mjs"],
    "javascript-0.3": ["node", AGENTS / "legacy.mjs"],
}


@contextmanager
def served(command, folder=ROOT, env=None):
    """Yields the server's URL, and ends it with SIGKILL."""
    with subprocess.Popen(command, cwd=folder, env=env, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server.stdout.readline().split()[-1]
        finally:
            server.kill()


def fondaco(*arguments, folder=ROOT):
    run = subprocess.run([FONDACO, *arguments], cwd=folder, capture_output=True, text=True, timeout=60)
    return run.returncode, run.stdout, run.stderr


@contextmanager
def official_agent(name, mode):
    """Yields the URL of an agent on one of the official SDKs."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    url = f"http://127.0.0.1:{port}"
    with subprocess.Popen([*OFFICIAL_AGENTS[name], str(port), mode]) as server:
        try:
            deadline = time.monotonic() + 60
            while fondaco("card", url)[0] != 0:
                assert server.poll() is None and time.monotonic() < deadline
                time.sleep(0.1)
            yield url
        finally:
            server.kill()
