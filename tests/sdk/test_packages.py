"""The Python and TypeScript packages as users install them, their examples, and `fondaco init`."""

import json
import os
import shutil
import subprocess

import pytest
from servers import FONDACO, ROOT, fondaco, served

SERVE = [FONDACO, "serve", "--listen", "127.0.0.1:0"]
NPM_INSTALL = ["npm", "install", "--silent", "--prefer-offline", "--no-audit"]


@pytest.fixture(scope="module")
def python_env(tmp_path_factory):
    """An environment whose `python3` has LangGraph, pydantic, and our package as pip installs it."""
    site, programs = tmp_path_factory.mktemp("site"), ROOT / "target/venv/bin"
    subprocess.run([programs / "pip", "install", "--quiet", "--target", site, ROOT / "packages/python"], check=True)
    assert (site / "fondaco/py.typed").exists()
    return {**os.environ, "PYTHONPATH": str(site), "PATH": f"{programs}:{os.environ['PATH']}"}


def ask_and_answer(folder, first, answer, env=None):
    """The question, and the chunks that the answer leads to after a restart."""
    with served(SERVE, folder, env) as url:
        code, _, note = fondaco("call", url, first)
    assert code == 6
    with served(SERVE, folder, env) as url:
        updates = map(json.loads, fondaco("call", url, answer, "--task", note.split()[-1], "--json")[1].splitlines())
    return note.splitlines()[0], [
        it["artifactUpdate"]["artifact"]["parts"][0]["text"] for it in updates if "artifactUpdate" in it
    ]


@pytest.mark.parametrize(("language", "source"), [("python", "agent.py"), ("typescript", "agent.ts")])
def test_init_writes_the_example_as_a_project_that_works(language, source, tmp_path):
    assert fondaco("init", language, "new", folder=tmp_path)[0] == 0
    project = tmp_path / "new"
    example = (ROOT / "examples" / language / source).read_text()
    assert (project / source).read_text() == example and len(example.splitlines()) <= 15
    if language == "typescript":
        subprocess.run(NPM_INSTALL, cwd=project, check=True)
    assert fondaco("check", folder=project)[1].startswith("barista: order\n")
    words = ["One ", "large ", "espresso, ", "coming ", "up. "]
    assert ask_and_answer(project, "espresso", "large") == ("Small or large?", words)


def test_init_writes_a_shell_project_and_replaces_no_file(tmp_path):
    assert fondaco("init", "shell", folder=tmp_path)[0] == 0
    with served(SERVE, tmp_path) as url:
        assert fondaco("call", url, "tea") == (0, "One tea, coming up.\n", "")
    code, _, note = fondaco("init", "python", folder=tmp_path)
    assert code == 1 and "fondaco.toml is already there" in note and not (tmp_path / "agent.py").exists()


def test_the_langgraph_example_resumes_its_interrupt_after_a_restart(python_env, tmp_path):
    project = shutil.copytree(ROOT / "examples/langgraph", tmp_path / "project", ignore=shutil.ignore_patterns("*.db*"))
    question, chunks = ask_and_answer(project, "Venice", "yes", python_env)
    assert question == "Say yes, or write your own: To Venice, and to all who sail in her!"
    assert len(chunks) == 9 and "".join(chunks) == "To Venice, and to all who sail in her! "


def check_typed_quote(url):
    extensions = json.loads(fondaco("card", url, "--json")[1])["capabilities"]["extensions"]
    schemas = extensions[0]["params"]["skills"]["quote"]
    assert schemas["input"]["required"] == ["drink"] and schemas["output"]["required"] == ["cents"]
    assert fondaco("call", url, "--data", '{"drink": "tea"}') == (0, '{"cents":350}\n', "")
    assert "input.cups" in fondaco("call", url, "--data", '{"drink": "tea", "cups": "two"}')[2]
    code, _, note = fondaco("call", url, "--data", '{"drink": "gin"}')
    assert code == 4 and "input.drink" in note and "not on the menu" in note


def test_python_types_give_schemas(python_env, tmp_path):
    (tmp_path / "fondaco.toml").write_text(f'[agents.a]\nworker = ["python3", "{ROOT}/tests/workers/typed.py"]')
    with served(SERVE, tmp_path, python_env) as url:
        check_typed_quote(url)


def test_zod_gives_schemas_to_a_blocking_typescript_skill(tmp_path):
    shutil.copy(ROOT / "tests/workers/typed.ts", tmp_path)
    (tmp_path / "package.json").write_text('{"type": "module"}')
    subprocess.run([*NPM_INSTALL, ROOT / "packages/typescript", "tsx@4.23.18", "zod@4.7.3"], cwd=tmp_path, check=True)
    check = [ROOT / "tests/sdk/node_modules/.bin/tsc", "--strict", "--noEmit", "--module", "nodenext", "--skipLibCheck"]
    subprocess.run([*check, "typed.ts"], cwd=tmp_path, check=True)
    # Node.js strips types by itself, but an enum needs a loader, and then on each thread too.
    (tmp_path / "with_enum.ts").write_text("enum Size { Small }\n" + (tmp_path / "typed.ts").read_text())
    for command in (["node", "typed.ts"], ["node", "--import", "tsx", "with_enum.ts"]):
        (tmp_path / "fondaco.toml").write_text(f"[agents.a]\nworker = {json.dumps(command)}")
        with served(SERVE, tmp_path) as url:
            check_typed_quote(url)
