// The console in headless Chromium, against real servers.
import assert from "node:assert/strict";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createServer, get } from "node:http";
import { test } from "node:test";
import { pathToFileURL } from "node:url";

import { FONDACO, Place, follow, inRepository, press, run, sees, send } from "./harness.mjs";

const KEY = "ann-0123456789abcdef0123456789";
const MARKUP = `</script><img src=x onerror="window.ran=1"><script>window.ran=1</script>'`;

function shop(t, more = "") {
  const place = new Place(t);
  place.write(
    "fondaco.toml",
    `
    listen = "127.0.0.1:0"
    outbound.allow = ["127.0.0.1"]
    auth.api_keys = [{ key = "${KEY}", tenant = "acme", owner = "ann" }]
    payments = { network = "base", prepaid = true }
    ${more}
    [agents.cafe]
    worker = ["node", ${JSON.stringify(inRepository("tests/sdk/console/agent.mjs"))}]
    skills.order.price = "$0.05"
    skills.spill.price = "$0.01"
    skills.echo.description = ${JSON.stringify(MARKUP)}`,
  );
  return place;
}

async function listening(t, answer) {
  const server = createServer(answer).listen(0, "127.0.0.1");
  t.after(() => server.close().closeAllConnections());
  await once(server, "listening");
  return `http://127.0.0.1:${server.address().port}`;
}

async function choose(page, skill) {
  await follow(page, "Try it");
  await page.getByLabel("Caller's token").fill(KEY);
  await page.keyboard.press("Tab");
  await page.locator("#try-Skill").selectOption(skill);
  await sees(page, `--skill ${skill} --token env:KEY`);
}

test("a paid skill is run from its form, asks, streams, and its payment is found", async (t) => {
  const place = shop(t);
  const { link, url } = await place.start("serve", "--console");
  const page = await place.open(link);
  await sees(page, "No tasks yet");
  assert.doesNotMatch(page.url(), /token/);

  await choose(page, "order");
  await page.getByLabel("drink").selectOption("tea");
  await page.getByLabel("cups").fill("2");
  await sees(page, `--data '{"cups":2,"drink":"tea"}'`);
  await press(page, "Run");
  await sees(page, "payment required");
  await place.shell("fondaco ledger grant ann '$1' --tenant acme");
  await press(page, "Try the balance again");
  await sees(page, "Small or large?");
  await page.getByLabel("Your reply").fill("large");
  await press(page, "Reply");
  await sees(page.locator(".artifact"), /^2 large $/);

  const watcher = await place.open(link);
  await follow(watcher, "Tasks");
  await follow(watcher, "tea");
  await sees(watcher.locator(".artifact"), /^2 large $/);
  place.write("go", "");
  for (const each of [page, watcher]) await sees(each.locator(".artifact"), "2 large tea, coming up.");
  await sees(watcher.getByRole("heading", { level: 1 }), "completed");

  await follow(page, "Open the task");
  await sees(page, "ann of acme");
  await follow(page, "In the ledger");
  await sees(page.locator(".payments"), "earned");
  assert.match(await page.locator(".payments summary").innerText(), /cafe \/ order.*0\.05 USDC/s);
  await sees(page.getByRole("row", { name: "ann of acme" }), "0.95");

  assert.equal((await send(url, "spill", "oops", KEY)).status.state, "TASK_STATE_COMPLETED");
  await page.keyboard.press("1");
  await sees(page.getByRole("row", { name: /^acme/ }), "50%");
  assert.match(await page.locator(".stats").innerText(), /Tasks\s+2\s.*1 failed.*Earned\s+0\.05 USDC/s);
  await follow(page, "Ledger");
  await follow(page, "For review");
  await sees(page.locator(".payments [open]"), /fondaco ledger keep \w{32}/);
});

test("a task is canceled from the server's console, and from one beside the server", async (t) => {
  const place = shop(t);
  const { link, url } = await place.start("serve", "--console");
  const beside = await place.start("hub", "ui", "--server", url);
  for (const [index, each] of [link, beside.link].entries()) {
    const [page, other] = [await place.open(each), await place.open(each)];
    await choose(page, "wait");
    await page.getByLabel("Message").fill(`needle ${index}`);
    await press(page, "Run");
    await sees(page, "working");
    await follow(other, "Tasks");
    await other.getByRole("searchbox").fill(`NEEDLE ${index}`);
    await other.keyboard.press("Enter");
    await follow(other, `needle ${index}`);
    await press(other, "Cancel task");
    await press(other, "Cancel it");
    if (each === beside.link) {
      await sees(other, "The server refused");
      await other.getByLabel("Caller's token").fill(KEY);
      await press(other, "Cancel it");
    }
    await sees(other.getByRole("heading", { level: 1 }), "canceled");
    await sees(page, "canceled");
  }
});

test("markup stays text, commands are quoted, and the exported page holds no secret", async (t) => {
  const place = shop(t);
  const { link, url } = await place.start("serve", "--console");
  const receiver = await listening(t, (_, response) => response.writeHead(500).end());
  const webhook = {
    url: `${receiver}/hook-path`,
    token: "hook-token",
    authentication: { scheme: "Bearer", credentials: "hook-key" },
  };
  const task = await send(url, "echo", MARKUP, KEY, { taskPushNotificationConfig: webhook });

  // In JSON, the form feed's escape would read as the start of a UUID.
  await send(url, "echo", `\f${task.id.slice(1)} \b${task.id}`, KEY);

  const page = await place.open(link);
  await choose(page, "echo");
  await sees(page, MARKUP);
  const awkward = `-n it's "$HOME" \`id\` \\ !\nnext`;
  await page.getByLabel("Message").fill(awkward);
  const [call, curl] = await page.locator(".command pre").allTextContents();
  assert.ok((await place.shell(call, { KEY })).stdout.startsWith(awkward));
  assert.ok((await place.shell(curl, { KEY })).stdout.includes(JSON.stringify(awkward)));

  const { stdout: snapshot } = await place.shell("fondaco describe --json");
  place.write(
    "odd.json",
    snapshot.replace('"name":"cafe"', () => `"name":${JSON.stringify(MARKUP)}`),
  );
  await follow(page, "Tasks");
  await follow(page, MARKUP);
  await sees(page, "retrying");
  await place.shell("fondaco hub show --html odd.json > hub.html");
  const exported = await place.open(pathToFileURL(place.path("hub.html")).href);
  await follow(exported, "Tasks");
  await follow(exported, MARKUP);
  for (const each of [page, exported]) {
    await sees(each.locator(".caller"), MARKUP);
    await sees(each.locator(".artifact .file"), MARKUP);
    await sees(each, receiver);
    assert.doesNotMatch(await each.content(), /hook-(path|token|key)/);
  }
  await follow(exported, "Mesh");
  await follow(exported, MARKUP);
  await sees(exported, `Around ${MARKUP}`);
  for (const each of [page, exported])
    assert.deepEqual(await each.evaluate(() => [window.ran, document.images.length]), [undefined, 0]);
  const html = readFileSync(place.path("hub.html"), "utf8");
  for (const secret of [task.id, task.contextId, KEY]) assert.ok(secret && !html.includes(secret), secret);
});

test("only the token opens the console, and no other site can drive it", async (t) => {
  const token = "operator-0123456789abcdef";
  const place = shop(t, `operator.token = "file:token"`);
  place.write("token", `${token}\n`);
  const { link, url, output } = await place.start("serve");
  assert.ok(!output.includes(token));
  const { id } = await send(url, "wait", "on", KEY, { returnImmediately: true });
  const statusOf = (address, headers) =>
    once(get(address, { headers, agent: false }), "response").then(([it]) => it.resume().statusCode);
  const authorization = `Bearer ${token}`;
  for (const [address, headers, status] of [
    [link, {}, 401],
    [link, { authorization: `Bearer ${KEY}` }, 401],
    [link, { authorization }, 200],
    [link, { authorization, host: "rebound.example" }, 403],
    [link, { authorization, origin: "http://127.0.0.1:1" }, 403],
    [`${url}/`, { authorization }, 404],
  ])
    assert.equal(await statusOf(`${address}api/tasks`, headers), status, JSON.stringify(headers));

  const foreign = await place.open(await listening(t, (_, response) => response.end()), { isForeign: true });
  const outcomes = await foreign.evaluate(
    async (given) => {
      const post = (more) =>
        fetch(`${given.link}api/cancel`, { method: "POST", body: JSON.stringify({ id: given.id }), ...more });
      const frame = Object.assign(document.createElement("iframe"), { src: given.link });
      await new Promise((resolve) => document.body.appendChild(frame).addEventListener("load", resolve));
      return (
        await Promise.allSettled([post({ headers: { authorization: given.authorization } }), post({ mode: "no-cors" })])
      ).map((it) => it.status);
    },
    { link, id, authorization },
  );
  assert.deepEqual(outcomes, ["rejected", "rejected"]);
  assert.equal(await foreign.frames()[1].locator(".brand").count(), 0);

  const page = await place.open(link);
  await page.getByLabel("Token").fill(token);
  await press(page, "Open");
  await follow(page, "Tasks");
  await sees(page.getByRole("table"), "working");
});

test("the mesh example's tree opens, and a broken record line is named", async (t) => {
  const place = new Place(t);
  await run(inRepository("examples/mesh/run"), [place.folder], {
    env: { ...place.env, FONDACO, DESK: inRepository("target/debug/examples/desk") },
  });
  const lines = readFileSync(place.path("planner.jsonl"), "utf8").split("\n");
  place.write("planner.jsonl", `\uFEFF${[lines[0].slice(0, 40), "", ...lines].join("\r\n")}`);
  place.write("library.json", readFileSync(place.path("library.json"), "utf8").replaceAll('"look"', '"peek"'));
  const page = await place.open((await place.start("hub", "ui", ".")).link);
  await sees(page, "planner.jsonl:1: not an execution record");
  await follow(page, "Mesh");
  await sees(page, "3 applications, 3 links");

  await follow(page, "Execution trees");
  await follow(page, "desk / research");
  await sees(page.locator(".tree"), "5 runs");
  const runs = await page
    .locator(".tree tbody tr")
    .evaluateAll((rows) =>
      rows.map(
        ({ cells }) =>
          `${cells[0].firstChild.style.getPropertyValue("--depth")} ${cells[0].innerText.trim()} ${cells[4].innerText}`,
      ),
    );
  assert.deepEqual(runs, [
    "0 desk / research $0.085",
    "1 planner / plan $0.085",
    ...Array(3).fill("2 library / look $0.025"),
  ]);

  await follow(page, "Health");
  await sees(page.getByRole("row", { name: /^planner/ }), "limit.mesh-loop");
  await follow(page, "Blast Radius");
  await sees(page, "federation.missing-target");
  assert.match(
    await page.locator("main dl").innerText(),
    /Direct callers\s+planner \/ plan\s+2 calls away\s+desk \/ hurry\s+desk \/ research\s+3 calls/,
  );
  await follow(page, "Radar");
  await sees(page.getByRole("row", { name: /^summarise/ }), "$0.075");
});
