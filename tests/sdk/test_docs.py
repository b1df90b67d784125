"""Follows the README and each guide as a reader would, with the blocks that they have now.

Each command and each TOML block of a page needs a step in `GUIDES`, in the page's order.
"""

import json
import os
import re
import subprocess
import textwrap
import threading
from base64 import b64encode
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from servers import FONDACO, ROOT

PAGES = {path.stem: path for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
FENCE = re.compile(r"^ *(```+|~~~+) *([^\n]*)\n(.*?)^ *\1 *$", re.M | re.S)


@dataclass
class Run:
    """The page's next command, which starts so. A named group of `says` fills that placeholder from then on."""

    start: str
    says: str = r"\A\Z"
    code: int = 0
    stays: bool = False  # It serves, until the next one that does.
    typed: str = ""  # It runs on a terminal, and this is typed.


class Given(Run):
    """A command that is not on the page: what the reader has done already, or a look at the result."""


@dataclass
class Toml:
    """The page's next block, as fondaco.toml with `around` it. With a `file`, a later step has to read it."""

    start: str
    around: str = "{}"
    file: str = ""


@dataclass
class NotRun:
    start: str
    reason: str


def serving(command="fondaco serve", step=Given):
    return step(command, r"(?s)Serving .* at (?P<URL>\S+).*DID: +(?P<DID>\S+)", stays=True)


def write(file, text):
    return Given(f"cat > {file} <<'END'\n{text}\nEND")


def worker(file, skill):
    return write(file, f"from fondaco import serve\ndef {skill}(text: str): return text\nserve({skill})")


SHOUT = 'command = ["tr", "a-z", "A-Z"]\n'
SHOUTER = "\n[agents.shouter.skills.shout]\n" + SHOUT
PAYEE = "0x" + "11" * 20
SETTLED = f'pay_to = "{PAYEE}"\nfacilitator = "OUTSIDE"\n'
PAYMENTS = '\n[payments]\nnetwork = "base-sepolia"\n' + SETTLED
SELLER = SHOUTER + 'price = "$0.05"' + PAYMENTS
ANVIL = "examples/paid/node_modules/@foundry-rs/anvil-*/bin/anvil"
LINK = r"http://127.0.0.1:\d+/#token=\w+"
ADDRESS = "0x[0-9a-fA-F]{40}"

GUIDES = {
    "README": [
        NotRun("cargo run --bin fondaco -- serve", "test_python_client.py runs it"),
        NotRun("scripts/test", "it runs this test"),
        NotRun("cargo install", "an install"),
        serving("fondaco serve -- tr", Run),
        Run("fondaco call", "HELLO"),
        serving("fondaco init python", Run),
        Given("fondaco call URL tea", "Small or large", code=6),
        NotRun("examples/prepaid/run", "cases/payments/prepaid.rs runs it"),
        NotRun("examples/paid/run", "cases/payments/buying.rs runs it"),
        NotRun("examples/mesh/run", "cases/mesh/calls.rs runs it"),
    ],
    "architecture": [NotRun("A2A", "a diagram")],
    "benchmarks": [NotRun("cargo build", "a build"), NotRun("bench/compare", "a benchmark")],
    "buying": [
        write("fondaco.toml", SELLER),
        serving(),
        Run("fondaco key wallet", ADDRESS),
        Run("fondaco call URL", "THREE DAYS IN VENICE", typed="y\n"),
        Given("fondaco call URL hello --wallet wallet.toml", "budget", code=10),
        Given("echo OUTSIDE/route", r"(?P<URL>\S+)"),
        Run("fondaco call URL --http", 'Paid for {"city": "Venice"}', typed="y\n"),
        Run("fondaco ledger totals", r"0\.10"),
        Toml("key =", file="budgeted.toml"),
        Given("fondaco call URL unasked --http POST --wallet budgeted.toml", "Paid for unasked"),
    ],
    "callers": [
        Toml("[[auth.api_keys]]", "{}" + SHOUTER),
        Toml("[auth]", "{}" + SHOUTER),
        serving(),
        Run("fondaco key issue", r"(?P<KEY>fondaco_\S+)"),
        Run("fondaco task list"),
        Run("fondaco key list", r"(?m)^(?P<ID>\S+) .*dashboard"),
        Run("fondaco key revoke", "(?i)revoked"),
        Given("fondaco task list URL --token KEY", "refused", code=4),
        Toml("[[auth.jwt]]", "{}" + SHOUTER),
        Given("cp /bin/cat report"),
        Toml("[agents.ledger]", "auth.issued_keys = true\n{}"),
        Toml("[limits.tenant]", "{}" + SHOUTER),
    ],
    "client": [
        write("fondaco.toml", 'auth.callers = "trusted"\n[agents.reader.skills.summarise]\ncommand = ["cat"]'),
        Given(r"printf '%%PDF\377' > report.pdf && echo Some notes > notes.txt"),
        serving(),
        Run("fondaco card", "summarise"),
        Run("fondaco call", "out/"),
        Given("cat out/*", "Summarise this\n%PDF"),
        Run("cat notes.txt", "Some notes"),
        Run("fondaco task list"),
        Given("fondaco call URL hello --json", r'"id":"(?P<ID>[^"]+)'),
        Run("fondaco task get", "hello"),
        Run("fondaco completions", "complete -F"),
    ],
    "configuration": [
        NotRun("fondaco serve [--config FILE]", "a synopsis"),
        Given("echo {} > forecast.schema.json"),
        Toml("listen ="),
    ],
    "contracts": [
        write("fondaco.toml", "[agents.billing.skills.total]\n" + SHOUT),
        Given("mkdir released && fondaco describe --json > released/billing.json"),
        serving("fondaco serve -- cat"),
        Run("mkdir"),
        Run("fondaco describe"),
        Run("fondaco check --federation", r"Applications: 2\..*Problems: 0"),
        Toml("[agents.billing.exports", "{}[agents.billing.skills.total]\n" + SHOUT),
    ],
    "deployment": [Given("mkdir secrets"), Toml("listen =", "{}" + SHOUTER)],
    "doors": [serving("fondaco serve -- tr a-z A-Z"), Run("curl", '"status":"completed","output":"HELLO"')],
    "fronting": [
        serving("fondaco serve -- cat"),
        Toml("[agents.helper"),
        Toml("[agents.planner]"),
    ],
    "hub": [
        write("fondaco.toml", 'listen = "127.0.0.1:0"' + SHOUTER),
        Run("fondaco serve --console", f"(?s)at (?P<URL>\\S+).*{LINK}", stays=True),
        Given("fondaco call URL hello", "HELLO"),
        Given("mkdir snapshots && fondaco describe --json > snapshots/a.json && fondaco hub records > desk.jsonl"),
        Run("fondaco hub ui", LINK, stays=True),
        Run("fondaco hub ui snapshots/", LINK, stays=True),
        Run("fondaco hub show"),
        Given("cat hub.html", "(?s)<!doctype html>.*HELLO"),
        Toml("[operator]", "{}" + SHOUTER),
        Given("rm fondaco.*"),
        Run("mkdir mesh", LINK, stays=True),
    ],
    "identity": [
        write("fondaco.toml", "[agents.weather.skills.shout]\n" + SHOUT),
        Run("fondaco key create", r"P-256 +(?P<OLD>\S+)"),
        Run("fondaco key show", "weather: OLD"),
        Toml("public_url =", "{}[agents.weather.skills.shout]\n" + SHOUT),
        Run("fondaco key rotate", "OLD until"),
        Given("rm fondaco.keys && mkdir tokens && echo directories.tokendir = tokens > softhsm.conf"),
        Given("softhsm2-util --init-token --free --label agents --pin $HSM_PIN --so-pin 654321", "initialized"),
        Run("fondaco key create", r"P-256 +(?P<KEY>\S+)"),
        write("fondaco.toml", "[agents.weather]\ndid = 'did:tenzro:human:ada'\n[agents.weather.skills.a]\n" + SHOUT),
        serving("fondaco serve -- cat"),
        Run("fondaco card", "signed by DID"),
        serving(),
        Run("fondaco card", "signed by did:tenzro:human:ada"),
        Run("fondaco key create", r"(?P<SIGNER>did:key:\w+)"),
        Toml("[auth.did]", "{}" + SHOUTER),
        serving(),
        Run("fondaco call", "HELLO"),
        Run("fondaco call", "HELLO"),
        NotRun("tenzro:a2a:", "a format, which cases/signed_requests.rs checks"),
    ],
    "mandates": [
        Run("fondaco key create", r"(?P<SIGNER>did:key:\w+)"),
        Run("fondaco key create", r"(?P<AGENT_DID>did:key:\w+)"),
        Run("fondaco key mandate"),
        Toml("# in the wallet file", 'key = "env:BUYER_KEY"\nbudget.total = "$20"\n{}', file="wallet.toml"),
        Toml("[payments]", "{}" + SHOUT + PAYMENTS),
        serving(),
        Given("fondaco call URL hello --wallet wallet.toml", "HELLO"),
    ],
    "mesh": [
        Given("fondaco key create --keys library.keys", r"(?P<SIGNER>did:key:\w+)"),
        worker("planner.py", "plan"),
        Toml("[mesh.peers]"),
    ],
    "monitoring": [
        write(
            "fondaco.toml", f'auth.api_keys = [{{key = "env:BILLING_KEY", owner = "ann", tenant = "acme"}}]{SHOUTER}'
        ),
        serving(),
        Given("fondaco call URL hello --token env:BILLING_KEY", "HELLO"),
        Run("fondaco task purge", "Tasks: 1"),
        Run("fondaco task purge", "Deleted: 1"),
    ],
    "rails": [
        Toml("[auth]", "{}[payments]\n" + SETTLED),
        worker("writer.py", "write"),
        Toml("[agents.writer]", 'auth.issued_keys = true\npayments = {network = "base", prepaid = true}\n{}'),
    ],
    "selling": [
        NotRun("examples/paid/run", "cases/payments/buying.rs runs it"),
        Run("fondaco key wallet", ADDRESS),
        Run("fondaco key wallet", f"(?P<BUYER>{ADDRESS})"),
        # A local chain stands in for the public one, and for its faucet.
        Given(f"{ANVIL} --chain-id 84532 --port 0", r"(?s)(?P<GAS>0x\w{64}).*Listening on (?P<CHAIN>\S+)", stays=True),
        Given("node examples/paid/token.mjs http://CHAIN BUYER"),
        Given(f"node {ROOT}/tests/sdk/x402/facilitator.mjs http://CHAIN GAS", r"(?P<OUTSIDE>http\S+)", stays=True),
        Toml("[agents.shouter"),
        serving(),
        Run("fondaco call", r"(?s)0\.05.*HELLO", typed="y\n"),
    ],
    "stores": [
        write("fondaco.toml", SHOUTER),
        serving(),
        Given("fondaco call URL hello --json", r'"id":"(?P<ID>[^"]+)'),
        Run("fondaco store copy", "Tasks +1"),
        Run("cp"),
        Run("fondaco serve", r"(?s)at (?P<URL>\S+).*DID\n", stays=True),
        Given("fondaco task get URL ID", "HELLO"),
    ],
    "webhooks": [Toml("[outbound]", "{}" + SHOUTER)],
    "workers": [
        NotRun("pip install", "an install"),
        NotRun("npm install", "an install"),
        Given("cp examples/python/agent.py ."),
        Toml("[agents.barista]"),
    ],
}

# Made before the placeholders are filled. OUTSIDE is this test's stand-in for other parties.
REPLACEMENTS = {
    r"fondaco serve": "fondaco serve --listen 127.0.0.1:0",
    r"http://127.0.0.1:(3002|9999)|https://(shop|library).example.com": "URL",
    r"http://127.0.0.1:8000|https://login.example.com|https://x402.org/facilitator": "OUTSIDE",
    r"https://sepolia.base.org": "http://CHAIN",
    r"did:web:agents.example.com": "DID",
    r"(agents|buyer).example.com|hooks.internal": "localhost",
    r"did:key:\w+\.\.\.": "SIGNER",
    r"0x\.\.\.": PAYEE,
    r"(?<!\S)examples/": f"{ROOT}/examples/",
}
ENVIRONMENT = {
    "PATH": f"{FONDACO.parent}:{os.environ['PATH']}",
    "FONDACO": str(FONDACO),
    "DESK": str(ROOT / "target/debug/examples/desk"),
    "PYTHONPATH": str(ROOT / "packages/python"),
    "SOFTHSM2_CONF": "softhsm.conf",
    "BUYER_KEY": "0x" + "22" * 32,
    "DATABASE_URL": "postgres:///fondaco?host=/nonexistent",
    **dict.fromkeys(["BILLING_KEY", "HELPER_AUTHORIZATION", "HSM_PIN", "OPERATOR_TOKEN"], "a-secret-of-enough-letters"),
}


class Outside(BaseHTTPRequestHandler):
    """A facilitator that takes every payment, and a route with a price."""

    def answer(self, status, body, **headers):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(body.encode())

    def do_GET(self):
        kinds = [{"x402Version": 2, "scheme": "exact", "network": f"eip155:{chain}"} for chain in (8453, 84532)]
        self.answer(200 if self.path == "/supported" else 404, json.dumps({"kinds": kinds}))

    def do_POST(self):
        body, network = self.rfile.read(int(self.headers["Content-Length"])).decode(), "eip155:84532"
        receipt = {"isValid": True, "success": True, "transaction": "0x" + os.urandom(32).hex(), "network": network}
        if self.path != "/route":
            return self.answer(200, json.dumps(receipt))
        if "Payment-Signature" in self.headers:
            return self.answer(
                200, f"Paid for {body}", Payment_Response=b64encode(json.dumps(receipt).encode()).decode()
            )
        terms = {"scheme": "exact", "network": network, "amount": "50000", "payTo": PAYEE, "maxTimeoutSeconds": 60}
        terms |= {"asset": "0x036CbD53842c5426634e7929541eC2318f3dCF7e", "extra": {"name": "USDC", "version": "2"}}
        offer = json.dumps({"x402Version": 2, "resource": {"url": self.path}, "accepts": [terms]})
        self.answer(402, "", Payment_Required=b64encode(offer.encode()).decode())


class Reader:
    def __init__(self, folder, outside):
        self.folder, self.words, self.running = folder, {"OUTSIDE": outside, "URL": outside}, {}
        inherited = {name: value for name, value in os.environ.items() if not re.search("(?i)^otel_|_proxy$", name)}
        self.env = inherited | ENVIRONMENT | {"XDG_STATE_HOME": str(folder)}

    def fill(self, text):
        return re.sub(r"\b[A-Z_]+\b(?![>:])", lambda word: self.words.get(word[0], word[0]), text)

    def localize(self, text):
        for pattern, replacement in REPLACEMENTS.items():
            text = re.sub(pattern, replacement, text)
        text = self.fill(text)
        hosts = re.findall(r"(?:://|did:web:)([\w.-]+)", text)
        assert set(hosts) <= {"127.0.0.1", "localhost"}, f"add a replacement for the host in {text}"
        return text

    def stop(self, program):
        if process := self.running.pop(program, None):
            process.terminate()
            process.communicate()

    def run(self, step, line):
        line, says = self.localize(line), self.fill(step.says)
        program = next((name for name in ("anvil", "facilitator") if name in line), "fondaco")
        shell = ["script", "-qec", line, "/dev/null"] if step.typed else ["bash", "-o", "pipefail", "-c", line]
        if step.stays:
            self.stop(program)
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        process = subprocess.Popen(["timeout", "60", *shell], cwd=self.folder, env=self.env, errors="replace", **pipes)
        if step.stays:
            self.running[program], output = process, ""
            while not re.search(says, output) and (more := process.stdout.readline()):
                output += more
        else:
            output = process.communicate(step.typed)[0]
        found = re.search(says, output)
        assert found and process.poll() == (None if step.stays else step.code), f"$ {line}\n{output}"
        self.words |= found.groupdict()

    def configure(self, step, block):
        before, after = step.around.split("{}")
        # A table that is both in the block and after it gets the keys of both.
        if "[payments]" in block:
            after, _, keys = after.partition("[payments]\n")
            block = block.replace("[payments]\n", "[payments]\n" + keys)
        (self.folder / (step.file or "fondaco.toml")).write_text(self.localize(before + block + after))
        if not step.file:
            self.run(Given("", "The configuration is sound"), "fondaco check")


@pytest.fixture(scope="module")
def outside():
    with ThreadingHTTPServer(("127.0.0.1", 0), Outside) as server:
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture
def reader(tmp_path, outside):
    reader = Reader(tmp_path, outside)
    yield reader
    for program in list(reader.running):
        reader.stop(program)


def blocks(page):
    return [(language, textwrap.dedent(text)) for _, language, text in FENCE.findall(PAGES[page].read_text())]


def pieces(page):
    """Each command, and each whole block that has no test below, with its language."""
    for language, text in blocks(page):
        if language == "sh":
            yield from (("sh", line) for line in text.replace("\\\n", "").splitlines() if line.strip())
        elif language not in ("json", "rust"):
            yield language, text


def written_in(wanted):
    found = [pytest.param(text, id=page) for page in PAGES for language, text in blocks(page) if language == wanted]
    assert found
    return found


@pytest.mark.parametrize("page", sorted({*GUIDES, *(page for page in PAGES if any(pieces(page)))}))
def test_a_guide_can_be_followed(page, reader):
    left = list(pieces(page))
    for step in GUIDES.get(page, []):
        if isinstance(step, Given):
            reader.run(step, step.start)
            continue
        assert left and left[0][1].startswith(step.start), f"{page} has {left[:1]} where GUIDES has {step}"
        language, text = left.pop(0)
        if not isinstance(step, NotRun):
            assert language == ("toml" if isinstance(step, Toml) else "sh")
            (reader.configure if language == "toml" else reader.run)(step, text)
    assert not left, f"GUIDES has no step for this in {page}"


@pytest.mark.parametrize("block", written_in("json"))
def test_json_parses(block):
    assert isinstance(json.loads(block), dict)


@pytest.mark.parametrize("block", written_in("rust"))
def test_rust_is_in_a_file_that_is_compiled_and_run(block):
    # So that a test can give it a free port, `hello` takes its address as an argument.
    hello = re.sub(
        r'let address = .*?(".*").*\n(?s:(.*))\(address\)', r"\2(\1)", (ROOT / "examples/hello.rs").read_text()
    )
    sources = [hello, (ROOT / "tests/cases/guides.rs").read_text()]
    assert any("".join(block.split()) in "".join(source.split()) for source in sources), block


def test_cargo_runs_the_rust_of_the_guides():
    assert "\nmod guides;" in (ROOT / "tests/cases/main.rs").read_text()
