// The reference facilitator behind its HTTP interface. Usage: node facilitator.mjs RPC_URL RELAYER_KEY

import { x402Facilitator } from "@x402/core/facilitator";
import { toFacilitatorEvmSigner } from "@x402/evm";
import { registerExactEvmScheme } from "@x402/evm/exact/facilitator";
import { UptoEvmScheme } from "@x402/evm/upto/facilitator";
import express from "express";
import { createWalletClient, http, nonceManager, publicActions } from "viem";
import { privateKeyToAccount } from "viem/accounts";
import { baseSepolia } from "viem/chains";

const [url, key] = process.argv.slice(2);
// Without the nonce manager, parallel settlements take the same nonce.
const account = privateKeyToAccount(key, { nonceManager });
const transport = http(url, { timeout: 120_000 });
const client = createWalletClient({ account, chain: baseSepolia, transport, pollingInterval: 250 }).extend(publicActions);
const signer = toFacilitatorEvmSigner({ ...client, address: account.address });
const facilitator = registerExactEvmScheme(new x402Facilitator(), { signer, networks: "eip155:84532" });
facilitator.register("eip155:84532", new UptoEvmScheme(signer));

const app = express().use(express.json());
app.get("/supported", (_, response) => response.json(facilitator.getSupported()));
for (const step of ["verify", "settle"]) {
  app.post(`/${step}`, async ({ body }, response) => {
    response.json(await facilitator[step](body.paymentPayload, body.paymentRequirements));
  });
}
const server = app.listen(0, "127.0.0.1", 4096, () => console.log(`http://127.0.0.1:${server.address().port}`));
