"""Agents on the official SDKs, untouched, behind Fondaco."""

import json
import subprocess
import time

import pytest
from servers import FONDACO, OFFICIAL_AGENTS, fondaco, official_agent, served

SERVE = [FONDACO, "serve", "--listen", "127.0.0.1:0"]


@pytest.mark.parametrize("mode", ["streaming", "plain"])
@pytest.mark.parametrize("name", OFFICIAL_AGENTS)
def test_send_second_turn_and_cancel_pass_through(name, mode, tmp_path):
    with official_agent(name, mode) as upstream:
        (tmp_path / "fondaco.toml").write_text(f'[agents.theirs]\na2a = "{upstream}"')
        with served(SERVE, tmp_path) as url:
            assert fondaco("call", url, "héllo") == (0, "héllo, twice", "")
            first, second = (fondaco("call", url, "ask") for _ in range(2))
            assert first[0] == 6 and first[2].startswith("Size?\n")
            assert fondaco("call", url, "large", "--task", first[2].split()[-1]) == (0, "large, twice", "")
            assert fondaco("task", "cancel", url, second[2].split()[-1]) == (0, "canceled\n", "")
            deadline = time.monotonic() + 60
            while name == "python" and not fondaco("task", "list", upstream, "--state", "canceled")[1]:
                assert time.monotonic() < deadline


@pytest.mark.parametrize("mode", ["streaming", "plain"])
def test_a_python_agent_becomes_durable_through_configuration_alone(mode, tmp_path):
    go = tmp_path / "go"
    with official_agent("python", mode) as upstream:
        (tmp_path / "fondaco.toml").write_text(f'[agents.theirs]\na2a = "{upstream}"')
        with served(SERVE, tmp_path) as url:
            caller = subprocess.Popen([FONDACO, "call", url, go, "--json"], stdout=subprocess.PIPE)
            task = next(
                update["artifactUpdate"]["taskId"]
                for update in map(json.loads, caller.stdout)
                if "artifactUpdate" in update
            )
            caller.kill()
            caller.wait()
        # Fondaco has been killed mid-task.
        with served(SERVE, tmp_path) as url:
            assert json.loads(fondaco("task", "get", url, task, "--json")[1])["status"]["state"] == "TASK_STATE_WORKING"
            go.touch()
            assert fondaco("task", "watch", url, task) == (0, f"{go}, twice", "")
            assert len(fondaco("task", "list", upstream)[1].splitlines()) == 1
    # The agent has lost its memory, and callers have not.
    with official_agent("python", mode) as upstream:
        (tmp_path / "fondaco.toml").write_text(f'[agents.theirs]\na2a = "{upstream}"')
        with served(SERVE, tmp_path) as url:
            assert fondaco("task", "get", url, task) == (0, f"{go}, twice", "")
