"""Cards that we sign verify in the official SDKs, and theirs with us."""

import asyncio
import base64
import json
import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import jwt
import pytest
from a2a.client import A2ACardResolver
from a2a.types import AgentCard
from a2a.utils.signing import InvalidSignaturesError, create_agent_card_signer, create_signature_verifier
from cryptography.hazmat.primitives.asymmetric import ec, ed25519
from google.protobuf.json_format import MessageToDict, ParseDict
from servers import FONDACO, ROOT, fondaco, served

PARAMS = {"😀": 1e-7, "ﬁ": 0.000001, "é": False, "big": 1e21, "whole": 2.0, "empty": "", "none": None, "<\u2028>": []}
CARD = {
    "name": "Café ☕",
    "description": 'Città "vecchia"\n\u2028😀',
    "version": "1.0.0",
    "supportedInterfaces": [{"url": "http://127.0.0.1:1/", "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}],
    "capabilities": {"streaming": False, "extensions": [{"uri": "urn:odd", "required": False, "params": PARAMS}]},
    "securitySchemes": {
        "bearer": {"httpAuthSecurityScheme": {"scheme": "Bearer"}},
        "oauth": {
            "oauth2SecurityScheme": {"flows": {"clientCredentials": {"tokenUrl": "https://a.example", "scopes": {}}}}
        },
    },
    "securityRequirements": [{"schemes": {"bearer": {"list": []}}}, {"schemes": {"oauth": {"list": ["call"]}}}],
    "defaultInputModes": ["text/plain"],
    "defaultOutputModes": ["text/plain"],
    "skills": [{"id": "s", "name": "è", "description": "", "tags": []}],
}
AUTH = """
auth.callers = "anonymous"
auth.issued_keys = true
auth.jwt = [{ issuer = "https://id.example", audience = "a", scopes = ["call"] }]
"""


@contextmanager
def showing(card):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps(card).encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def in_javascript(*arguments, card=None):
    command = ["node", ROOT / "tests/sdk/callers/signing.mjs", *arguments]
    return json.loads(subprocess.check_output(command, input=json.dumps(card), text=True))


def signed_in_javascript(algorithm):
    return in_javascript("sign", algorithm, card=CARD)


def signed_in_python(algorithm):
    curve = ec.SECP256R1() if algorithm == "ES256" else ec.SECP256K1()
    key = ed25519.Ed25519PrivateKey.generate() if algorithm == "EdDSA" else ec.generate_private_key(curve)
    card = create_agent_card_signer(key, {"alg": algorithm, "kid": "k", "typ": "JOSE"})(ParseDict(CARD, AgentCard()))
    return MessageToDict(card), jwt.get_algorithm_by_name(algorithm).to_jwk(key.public_key(), as_dict=True)


async def resolved(url):
    async with httpx.AsyncClient() as client:
        return await A2ACardResolver(client, url).get_agent_card()


def published_key(kid, url):
    return jwt.PyJWKSet.from_dict(httpx.get(url).json())[kid]


@pytest.mark.parametrize("algorithm", ["ed25519", "p256", "secp256k1"])
def test_our_card_verifies_there_and_keeps_no_signature_of_its_upstream(algorithm, tmp_path):
    theirs, _ = signed_in_python("EdDSA")
    with showing(theirs) as upstream:
        (tmp_path / "fondaco.toml").write_text(f'listen = "127.0.0.1:0"\n{AUTH}\nagents.a.a2a = "{upstream}"')
        assert fondaco("key", "create", "--algorithm", algorithm, folder=tmp_path)[0] == 0
        with served([FONDACO, "serve"], tmp_path) as url:
            card = asyncio.run(resolved(url))
            assert card.name == CARD["name"] and card.capabilities.extensions[0].params["😀"] == 1e-7
            assert card.security_schemes["apiKey"].http_auth_security_scheme.scheme.lower() == "bearer"
            assert theirs["signatures"][0]["signature"] not in [it.signature for it in card.signatures]

            verify = create_signature_verifier(published_key, ["EdDSA", "ES256", "ES256K"])
            verify(card)
            card.capabilities.extensions[0].params["é"] = True
            with pytest.raises(InvalidSignaturesError):
                verify(card)
            # The library under the JavaScript SDK has no secp256k1.
            assert in_javascript("verify", url) == [algorithm != "secp256k1", False]

            legacy = "import sys, a2a.types; print(*a2a.types.AgentCard.model_validate_json(input()).security_schemes)"
            text = httpx.get(f"{url}/.well-known/agent-card.json").text
            command = [ROOT / "target/venv-0.3/bin/python", "-c", legacy]
            assert subprocess.check_output(command, input=text, text=True).split() == ["apiKey", "jwt"]


@pytest.mark.parametrize(
    ("sign", "algorithm"),
    [(signed_in_python, it) for it in ("EdDSA", "ES256", "ES256K")]
    + [(signed_in_javascript, it) for it in ("EdDSA", "ES256")],
)
def test_their_card_verifies_here_until_it_is_changed(sign, algorithm):
    card, jwk = sign(algorithm)
    x, y = (base64.urlsafe_b64decode(jwk.get(name, "") + "==") for name in "xy")
    prefix = {"EdDSA": b"\xed\x01", "ES256": b"\x80\x24", "ES256K": b"\xe7\x01"}[algorithm]
    number, digits = int.from_bytes(prefix + (bytes([2 + y[-1] % 2]) if y else b"") + x, "big"), ""
    while number:
        number, digit = divmod(number, 58)
        digits = "123456789ABCDEFGHJKLMNPQRSTUVWXYZabcdefghijkmnopqrstuvwxyz"[digit] + digits
    with showing(card) as url:
        code, said, note = fondaco("card", url, "--issuer", f"did:key:z{digits}")
        assert code == 0 and "Verified" in said, note
        assert ("Credentials: bearer" in said) == (sign is signed_in_python), (
            "schemes that were not signed are left out"
        )
        card["capabilities"]["extensions"][0]["params"]["😀"] = 2e-7
        assert fondaco("card", url, "--issuer", f"did:key:z{digits}")[0] == 9
