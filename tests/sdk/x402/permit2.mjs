// Puts Uniswap's Permit2 and our stand-in for the upto proxy on a local chain. Usage: node permit2.mjs RPC_URL

import { readFileSync } from "node:fs";
import solc from "solc";
import { createTestClient, http } from "viem";

const read = (path) => readFileSync(new URL(path, import.meta.url), "utf8");
const deployer = read("../node_modules/@uniswap/v4-periphery/lib/permit2/test/utils/DeployPermit2.sol");
const input = {
  language: "Solidity",
  sources: { proxy: { content: read("UptoProxy.sol") } },
  settings: { evmVersion: "cancun", outputSelection: { "*": { "*": ["evm.deployedBytecode.object"] } } },
};
const { contracts, errors } = JSON.parse(solc.compile(JSON.stringify(input)));
if (!contracts) throw new Error(JSON.stringify(errors));

const chain = createTestClient({ mode: "anvil", transport: http(process.argv[2]) });
for (const [address, code] of [
  ["0x000000000022D473030F116dDEE9F6B43aC78BA3", deployer.match(/hex"([0-9a-f]+)"/)[1]],
  ["0x4020A4f3b7b90ccA423B9fabCc0CE57C6C240002", contracts.proxy.UptoProxy.evm.deployedBytecode.object],
]) {
  await chain.setCode({ address, bytecode: `0x${code}` });
}
