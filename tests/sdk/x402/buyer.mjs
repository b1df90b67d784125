// The reference buyers. Usage: node buyer.mjs 1|2 URL KEY. It prints the status, the body and the receipt.

import { privateKeyToAccount } from "viem/accounts";

const [version, url, key] = process.argv.slice(2);

async function current() {
  const [{ ExactEvmScheme }, buyer] = await Promise.all([import("@x402/evm"), import("@x402/fetch")]);
  const client = new buyer.x402Client().register("eip155:*", new ExactEvmScheme(privateKeyToAccount(key)));
  const { UptoEvmScheme } = await import("@x402/evm/upto/client");
  client.register("eip155:*", new UptoEvmScheme(privateKeyToAccount(key)));
  const response = await buyer.wrapFetchWithPayment(fetch, client)(url);
  return [response, buyer.decodePaymentResponseHeader(response.headers.get("payment-response"))];
}

async function legacy() {
  const [client, shared, types] = await Promise.all([import("x402/client"), import("x402/shared"), import("x402/types")]);
  const { x402Version, accepts } = await (await fetch(url)).json();
  const terms = client.selectPaymentRequirements(accepts.map((it) => types.PaymentRequirementsSchema.parse(it)));
  const payment = await client.createPaymentHeader(privateKeyToAccount(key), x402Version, terms);
  const response = await fetch(url, { headers: { "X-PAYMENT": payment } });
  return [response, shared.decodeXPaymentResponse(response.headers.get("x-payment-response"))];
}

const [response, receipt] = await (version === "1" ? legacy() : current());
console.log(JSON.stringify({ status: response.status, body: await response.text(), receipt }));
