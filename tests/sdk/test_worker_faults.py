"""The worker packages keep a fault to the turn that caused it, and take skills in every usual shape."""

import json
import os
import subprocess
import sys
import time
import urllib.request
import uuid
from contextlib import contextmanager

import pytest
import servers
from servers import ROOT

PYTHON = [sys.executable, str(ROOT / "tests/workers/faults.py")]
NODE = ["node", str(ROOT / "tests/workers/faults.mjs")]
SERVE = f'import("{ROOT}/packages/typescript/index.js").then(({{ serve }}) => serve({{ echo: (text) => text }}))'
ON_MAIN = 'if (require("node:worker_threads").isMainThread)'


def eventually(check):
    deadline = time.monotonic() + 20
    while not (result := check()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return result


def state(task):
    return task["status"]["state"].removeprefix("TASK_STATE_")


def parts(task):
    return [part for artifact in task.get("artifacts", []) for part in artifact["parts"]]


def text(task):
    assert state(task) == "COMPLETED"
    return "".join(part["text"] for part in parts(task))


class Agent:
    def __init__(self, url, folder):
        self.url, self.folder = url, folder

    def call(self, method, **params):
        body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).encode()
        request = urllib.request.Request(self.url, body, {"content-type": "application/json", "a2a-version": "1.0"})
        with urllib.request.urlopen(request, timeout=20) as response:
            result = json.load(response)["result"]
        return result.get("task", result)

    def send(self, skill, words="hi", **configuration):
        message = {"messageId": str(uuid.uuid4()), "role": "ROLE_USER", "parts": [{"text": words}]}
        return self.call("SendMessage", message={**message, "metadata": {"skill": skill}}, configuration=configuration)

    def begin(self, skill, words="hi"):
        task = self.send(skill, words, returnImmediately=True)["id"]
        eventually(lambda: parts(self.call("GetTask", id=task)))
        return task

    def log(self):
        return (self.folder / "log").read_text()

    def logged(self, words):
        eventually(lambda: words in self.log())

    @contextmanager
    def bystander(self):
        """Checks that a task which runs all the while comes to no harm."""
        task = self.begin("wait", "go")
        yield
        (self.folder / "go").touch()
        eventually(lambda: state(self.call("GetTask", id=task)) != "WORKING")
        assert state(self.call("GetTask", id=task)) == "COMPLETED"


@pytest.fixture
def start(tmp_path):
    running = []

    def start(worker):
        (tmp_path / "fondaco.toml").write_text(f"[agents.a]\nworker = {json.dumps(worker)}")
        command = [servers.FONDACO, "serve", "--listen", "127.0.0.1:0", "--store", "memory"]
        env = {**os.environ, "PYTHONPATH": str(ROOT / "packages/python")}
        with open(tmp_path / "log", "w") as log:
            running.append(subprocess.Popen(command, cwd=tmp_path, env=env, stdout=subprocess.PIPE, stderr=log))
        return Agent(running[-1].stdout.readline().split()[-1].decode(), tmp_path)

    yield start
    for server in running:
        with server:
            server.kill()


@pytest.mark.parametrize("worker", [PYTHON, NODE], ids=["python", "node"])
def test_an_ordinary_cancel_logs_no_warning(start, worker):
    agent = start(worker)
    with agent.bystander():
        agent.call("CancelTask", id=agent.begin("wait", "never"))
    assert not any(word in agent.log() for word in ("WARN", "Warning", "Error"))


@pytest.mark.parametrize(("worker", "skills"), [(PYTHON, ["reply", "reply_async"]), (NODE, ["reply"])])
def test_a_reply_can_be_yielded(start, worker, skills):
    agent = start(worker)
    for skill in skills:
        assert agent.send(skill)["message"]["parts"] == [{"text": "hi"}]


def test_python_runs_a_decorated_coroutine_on_the_shared_loop_and_cancels_it(start):
    agent = start(PYTHON)
    assert text(agent.send("hidden", "loop")) == text(agent.send("loop"))
    # The second is canceled while its wrapper still runs.
    for words in ("hi", "slowly"):
        agent.call("CancelTask", id=agent.begin("hidden", words))
        agent.logged(f"interrupted {words}")


def test_python_fills_the_parameters_of_any_callable(start):
    agent = start(PYTHON)
    for skill in ("defaults", "positional", "bound", "Instance"):
        assert text(agent.send(skill)) == "hi 1!"


@pytest.mark.skipif(sys.version_info < (3, 11), reason="needs TaskGroup")
def test_python_asks_from_a_task_group_unless_that_hides_an_error(start):
    agent = start(PYTHON)
    asked = agent.send("group")
    assert (state(asked), asked["status"]["message"]["parts"]) == ("INPUT_REQUIRED", [{"text": "which?"}])
    assert state(agent.send("group", "mixed")) == "FAILED"
    agent.logged("broken too")


def test_python_fails_only_the_turn_whose_subtask_exits(start):
    agent = start(PYTHON)
    with agent.bystander():
        assert state(agent.send("leave")) == "FAILED"


def test_node_ignores_a_callback_that_writes_after_a_cancel(start):
    agent = start(NODE)
    with agent.bystander():
        agent.call("CancelTask", id=agent.begin("ticks"))
        agent.logged("ticked")
    assert "Abort" not in agent.log() and "WARN" not in agent.log()


@pytest.mark.parametrize("skill", ["stray", "strayOnThread"])
def test_node_fails_only_the_turn_that_left_an_error_uncaught(start, skill):
    agent = start(NODE)
    with agent.bystander():
        for how in ("throw", "reject"):
            assert state(agent.send(skill, how)) == "FAILED"
            agent.logged(f"stray {how}")


def test_node_logs_the_late_errors_of_a_thread_and_spares_its_next_turn(start):
    agent = start(NODE)
    # The first turn of all may start a second thread, but the oldest idle one gets each turn.
    agent.send("where")
    time.sleep(0.5)
    agent.send("late", "first")
    assert text(agent.send("late", "second")) == "second"
    agent.logged("late throw")
    agent.logged("late reject")


def test_node_keeps_a_plain_function_on_threads_though_it_returns_a_promise(start):
    agent = start(NODE)
    assert [text(agent.send("where")) for _ in range(2)] == ["thread"] * 2


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_node_keeps_its_pipes_from_child_processes(start):
    agent = start(NODE)
    with agent.bystander():
        assert len(text(agent.send("inherit"))) == 1_000_000
    agent.logged('stderr: "from a child"')


def test_node_sends_buffers_and_blobs_as_files(start):
    agent = start(NODE)
    plain = {"raw": "YWJj", "mediaType": "application/octet-stream"}
    for kind, more in {"buffer": {}, "view": {}, "blob": {"mediaType": "a/b"}, "file": {"filename": "c"}}.items():
        assert parts(agent.send("binary", kind)) == parts(agent.send("binaries", kind)) == [plain | more]
    assert state(agent.send("writeBlob")) == "FAILED"
    agent.logged("return or yield it")


@pytest.mark.parametrize(("entry", "kind"), [(".", "module"), ("main", "commonjs"), ("main.js", "commonjs")])
def test_node_threads_load_the_entry_as_node_did(start, tmp_path, entry, kind):
    (tmp_path / "package.json").write_text(json.dumps({"main": "main.js", "type": kind}))
    (tmp_path / "main.js").write_text(SERVE if kind == "module" else f"if (require.main === module) {SERVE}")
    assert text(start(["node", entry]).send("echo")) == "hi"


@pytest.mark.parametrize(
    ("program", "cause"),
    [
        (f"{ON_MAIN} {SERVE}", "it ended without calling `serve`"),
        (f"{ON_MAIN} {SERVE}; else throw new Error('no second load')", "no second load"),
        (f"{ON_MAIN} {SERVE}; else setInterval(() => {{}}, 1000)", "it did not call `serve` within"),
    ],
    ids=["ends", "throws", "idles"],
)
def test_node_says_why_a_thread_cannot_load(start, tmp_path, program, cause):
    (tmp_path / "main.cjs").write_text(program)
    agent = start(["node", "main.cjs"])
    assert state(agent.send("echo")) == "FAILED"
    agent.logged(cause)
