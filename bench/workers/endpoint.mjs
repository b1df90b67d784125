// An HTTP endpoint that answers with the text that it is posted. Usage: endpoint.mjs PORT
import { createServer } from "node:http";
import { json } from "node:stream/consumers";

createServer(async (request, response) => {
  const { text } = await json(request);
  response.setHeader("content-type", "text/plain").end(text);
}).listen(Number(process.argv[2]), "127.0.0.1");
