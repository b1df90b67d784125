"""The official MCP client, which also holds each structured result to its tool's schema."""

import json
import subprocess

from servers import FONDACO, ROOT, served

SCHEMA = {"type": "array", "items": {"$ref": "#/$defs/cup"}, "$defs": {"cup": {"type": "integer"}}}
SETTINGS = """
listen = "127.0.0.1:0"
store = "memory"
[auth]
callers = "trusted"
[payments]
network = "base-sepolia"
prepaid = true
[agents.a.skills]
count = { command = ["sh", "-c", "echo one; sleep 0.3; echo two"] }
cups = { command = ["cat"], input_schema = "cups.json", output_schema = "cups.json" }
dear = { command = ["cat"], input_schema = "cups.json", output_schema = "cups.json", price = "$1" }
"""


def test_it_lists_and_calls_skills(tmp_path):
    (tmp_path / "fondaco.toml").write_text(SETTINGS)
    (tmp_path / "cups.json").write_text(json.dumps(SCHEMA))
    calls = [{"name": "count", "arguments": {"text": "a"}}]
    calls += [
        {"name": name, "arguments": {"input": cups}} for name, cups in [("cups", [1]), ("cups", 1), ("dear", [1])]
    ]
    with served([FONDACO, "serve"], tmp_path) as url:
        command = ["node", ROOT / "tests/sdk/callers/mcp.mjs", f"{url}/mcp", json.dumps(calls)]
        seen = json.loads(subprocess.check_output(command, timeout=60))
    assert [tool["name"] for tool in seen["tools"]] == ["count", "cups", "dear"]
    counted, cups, wrong, dear = seen["calls"]
    assert counted["progress"][0] == "one\n"
    assert counted["result"]["content"] == [{"type": "text", "text": "one\ntwo\n"}]
    assert cups["result"]["structuredContent"] == {"result": [1]}
    assert wrong["result"]["isError"] and dear["result"]["isError"]
    assert dear["result"]["structuredContent"]["accepts"][0]["amount"] == "1000000"
