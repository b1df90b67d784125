// `verify URL` prints whether the SDK verifies that agent's card, and `sign ALG` signs the card on standard input.

import { json } from "node:stream/consumers";
import { AgentCard, generateAgentCardSignature, verifyAgentCardSignature } from "a2a-current";
import { DefaultAgentCardResolver } from "a2a-current/client";
import { exportJWK, generateKeyPair, importJWK } from "jose";

const [action, argument] = process.argv.slice(2);
console.debug = () => {};

if (action === "verify") {
  const verify = verifyAgentCardSignature(async (id, url) => {
    const { keys } = await (await fetch(url)).json();
    return importJWK(keys.find((key) => key.kid === id));
  });
  const card = await new DefaultAgentCardResolver().resolve(argument);
  const outcomes = await Promise.allSettled([verify(card), verify({ ...card, name: "other" })]);
  console.log(JSON.stringify(outcomes.map(({ status }) => status === "fulfilled")));
} else {
  const { privateKey, publicKey } = await generateKeyPair(argument);
  const sign = generateAgentCardSignature(privateKey, { alg: argument, kid: "k", typ: "JOSE" });
  const card = await sign(AgentCard.fromJSON(await json(process.stdin)));
  console.log(JSON.stringify([AgentCard.toJSON(card), await exportJWK(publicKey)]));
}
