"""Our client, through the command line, against an agent on each official SDK, in a current and a 0.3 release."""

import json

import pytest
from servers import OFFICIAL_AGENTS, fondaco, official_agent


@pytest.mark.parametrize("mode", ["streaming", "plain"])
@pytest.mark.parametrize("name", OFFICIAL_AGENTS)
def test_send_stream_second_turn_and_cancel(name, mode):
    with official_agent(name, mode) as url:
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
