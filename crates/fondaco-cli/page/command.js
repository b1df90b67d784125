// A call as the body of a request, and as commands for a POSIX shell.

/** @import { Input } from "./types.d.ts" */
/** @typedef {{ url: string, skill: string, input: Input, task?: string, needsToken: boolean }} Call */

/** @param {string} word */
const quoted = (word) => (/^[\w%+,./:@-]+$/.test(word) ? word : `'${word.replaceAll("'", String.raw`'\''`)}'`);

/** JSON is put in as it was typed. @param {Call} call @param {string} messageId */
export function rpcOf({ skill, input, task }, messageId) {
  const part = "json" in input ? `{"data":${input.json}}` : JSON.stringify(input);
  const message = JSON.stringify({
    messageId,
    role: "ROLE_USER",
    ...(task ? { taskId: task } : { metadata: { skill } }),
  });
  return `{"jsonrpc":"2.0","id":1,"method":"SendStreamingMessage","params":{"message":${message.slice(0, -1)},"parts":[${part}]}}}`;
}

/** The token is never written out. @param {Call} call */
export function fondacoCall({ url, skill, input, task, needsToken }) {
  const words = ["fondaco call", quoted(url), task ? `--task ${quoted(task)}` : `--skill ${quoted(skill)}`];
  if (needsToken) words.push("--token env:KEY");
  if ("json" in input)
    return [...words, `--data${input.json.startsWith("-") ? "=" : " "}${quoted(input.json)}`].join(" ");
  // A lone dash would mean standard input.
  if (input.text === "-") return `printf %s - | ${words.join(" ")} -`;
  return [...words, ...(input.text.startsWith("-") ? ["--"] : []), quoted(input.text)].join(" ");
}

/** @param {Call} call */
export function curlCall(call) {
  return [
    `curl -N ${quoted(`${call.url}/a2a`)}`,
    `-H 'Content-Type: application/json' -H 'A2A-Version: 1.0'${call.needsToken ? ' -H "Authorization: Bearer $KEY"' : ""}`,
    `--data-raw ${quoted(rpcOf(call, crypto.randomUUID()))}`,
  ].join(" \\\n  ");
}
