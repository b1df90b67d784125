// The reference seller, with one paid route. Usage: node seller.mjs FACILITATOR_URL PAY_TO

import { HTTPFacilitatorClient } from "@x402/core/server";
import { ExactEvmScheme } from "@x402/evm/exact/server";
import { paymentMiddleware, x402ResourceServer } from "@x402/express";
import express from "express";

const [url, payTo] = process.argv.slice(2);
const network = "eip155:84532";
const seller = new x402ResourceServer(new HTTPFacilitatorClient({ url })).register(network, new ExactEvmScheme());
const routes = { "POST /shout": { accepts: { scheme: "exact", price: "$0.05", network, payTo } } };

const app = express().use(paymentMiddleware(routes, seller)).use(express.text());
app.post("/shout", (request, response) => response.send(request.body.toUpperCase()));
const server = app.listen(0, "127.0.0.1", () => console.log(`http://127.0.0.1:${server.address().port}`));
