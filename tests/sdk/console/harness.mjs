// Folders, processes and pages that last as long as one test.
import assert from "node:assert/strict";
import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { delimiter, join } from "node:path";
import { after } from "node:test";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";

import { chromium } from "playwright-core";

export const inRepository = (path) => fileURLToPath(new URL(`../../../${path}`, import.meta.url));
export const FONDACO = inRepository("target/debug/fondaco");
export const run = promisify(execFile);

const NAMES = ["chromium", "chromium-browser", "google-chrome"];
const browser = await chromium.launch({
  executablePath: NAMES.flatMap((name) => process.env.PATH.split(delimiter).map((it) => join(it, name))).find(
    existsSync,
  ),
  args: [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
  ],
});
after(() => browser.close());

export class Place {
  folder = mkdtempSync(join(tmpdir(), "fondaco-console-"));
  env = {
    ...process.env,
    XDG_STATE_HOME: this.folder,
    PATH: inRepository("target/debug") + delimiter + process.env.PATH,
  };
  #children = [];
  #pages = [];
  /** Uncaught errors, refusals by the content security policy, and requests to anywhere else. */
  #mishaps = [];

  constructor(test) {
    test.after(async () => {
      await Promise.all(this.#pages.map((page) => page.close()));
      const running = this.#children.filter((child) => child.kill("SIGKILL"));
      await Promise.all(running.map((child) => once(child, "exit")));
      rmSync(this.folder, { recursive: true, maxRetries: 5 });
      assert.deepEqual(this.#mishaps, []);
    });
  }

  path = (name) => join(this.folder, name);
  write = (name, content) => writeFileSync(this.path(name), content);
  shell = (script, env) =>
    run("sh", ["-c", script], { cwd: this.folder, env: { ...this.env, ...env }, maxBuffer: 32 << 20 });

  /** Starts `fondaco`, and waits for the console's link. */
  start(...words) {
    const child = spawn(FONDACO, words, { cwd: this.folder, env: this.env });
    this.#children.push(child);
    let [output, log] = ["", ""];
    child.stderr.on("data", (chunk) => (log += chunk));
    return new Promise((resolve, reject) => {
      child.on("exit", () => reject(new Error(log)));
      child.stdout.on("data", (chunk) => {
        const [, link] = (output += chunk).match(/Console: (\S+).*\n/) ?? [];
        if (link) resolve({ link, output, url: output.match(/ at (\S+)/)?.[1] });
      });
    });
  }

  async open(link, { isForeign = false } = {}) {
    const page = await browser.newPage();
    this.#pages.push(page);
    page.setDefaultTimeout(20_000);
    const isOwn = (url) => url.startsWith(link.split("#")[0]) || url.startsWith("data:");
    if (!isForeign) {
      page.on("pageerror", (error) => this.#mishaps.push(error.stack));
      page.on(
        "console",
        (line) => /Content.Security.Policy|Trusted/i.test(line.text()) && this.#mishaps.push(line.text()),
      );
      page.on("request", (request) => isOwn(request.url()) || this.#mishaps.push(request.url()));
    }
    await page.goto(link);
    return page;
  }
}

export const sees = (within, text) => within.getByText(text).first().waitFor();
export const follow = (page, name) => page.getByRole("link", { name }).first().click();
export const press = (page, name) => page.getByRole("button", { name, exact: true }).click();

/** Sends a message as a caller, and gives its task. */
export async function send(url, skill, text, token, configuration) {
  const message = { messageId: crypto.randomUUID(), role: "ROLE_USER", parts: [{ text }], metadata: { skill } };
  const answer = await fetch(`${url}/a2a`, {
    method: "POST",
    headers: { "Content-Type": "application/json", "A2A-Version": "1.0", Authorization: `Bearer ${token}` },
    body: JSON.stringify({ jsonrpc: "2.0", id: 1, method: "SendMessage", params: { message, configuration } }),
  });
  return (await answer.json()).result.task;
}
