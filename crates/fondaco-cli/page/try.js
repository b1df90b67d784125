// Try it: calling a skill as any caller would, through the server's own URL.

/** @import { Card, Route, Skill } from "./types.d.ts" */
import { href, shared, wordsOf } from "./api.js";
import { curlCall, fondacoCall } from "./command.js";
import { Conversation, askServer } from "./conversation.js";
import { h, show } from "./dom.js";
import { inputFields, labelled, tokenField } from "./form.js";
import { card, command, empty, faint, heading, notice } from "./parts.js";

/** @param {Route} route */
export function tryIt(route) {
  const [form, answer] = [h("div", { class: "stack", "aria-busy": "true" }), h("div")];
  const token = tokenField("An API key or a JWT, if the agent asks for one. It decides whose task this is.");
  let loading = new AbortController();
  const load = async () => {
    loading.abort();
    loading = new AbortController();
    const signal = AbortSignal.any([route.signal, loading.signal]);
    const fields = await chooseSkill(route, signal, answer).catch((error) => [
      notice(wordsOf(error), "waiting"),
      h(
        "p",
        { class: "faint" },
        "If the agents take only known callers, enter a caller's token above.",
        !shared.about.isInServer && [
          " If their server is not running, start it with ",
          h("code", {}, "fondaco serve"),
          ".",
        ],
      ),
      h("div", { class: "row" }, h("button", { onclick: load }, "Look again")),
    ]);
    form.removeAttribute("aria-busy");
    if (!signal.aborted) show(form, fields);
  };
  token.addEventListener("change", load);
  show(
    answer,
    empty(
      "The answer streams in here",
      "Pick a skill and run it. It is a real task, under the same limits and prices as any caller's.",
    ),
  );
  show(
    route.root,
    heading("Try it", faint(shared.about.server)),
    h("div", { class: "split reversed" }, card("", "", h("div", { class: "stack" }, token, form)), answer),
  );
  void load();
}

/** @param {string} label @param {string[]} values @param {string} chosen @param {(value: string) => string} address */
function chooser(label, values, chosen, address) {
  const select = h(
    "select",
    { id: `try-${label}` },
    values.map((value) => h("option", { selected: value === chosen }, value)),
  );
  select.addEventListener("change", () => (location.hash = address(select.value)));
  return labelled(label, select);
}

/** @param {Route} route @param {AbortSignal} signal @param {HTMLElement} answer */
async function chooseSkill(route, signal, answer) {
  /** @type {{ agents: { id: string }[] }} */
  const directory = await askServer("/agents", signal);
  const agents = directory.agents.map(({ id }) => id);
  const agent = agents.find((id) => id === route.query.agent) ?? agents[0];
  if (!agent) throw new Error("The server has no agent for this caller.");
  const path = `/agents/${agent}`;
  /** @type {Card} */
  const open = await askServer(`${path}/.well-known/agent-card.json`, signal);
  /** @type {Card} */
  const whole = open.capabilities.extendedAgentCard
    ? await askServer(`${path}/a2a`, signal, "GetExtendedAgentCard").catch(() => open)
    : open;
  const skill = whole.skills.find(({ id }) => id === route.query.skill) ?? whole.skills[0];
  return [
    h(
      "div",
      { class: "row even" },
      chooser("Agent", agents, agent, (id) => href("try", { agent: id })),
      chooser(
        "Skill",
        whole.skills.map(({ id }) => id),
        skill.id,
        (id) => href("try", { agent, skill: id }),
      ),
    ),
    skillForm(route, path, whole, skill, answer),
  ];
}

/** What was typed for each skill outlasts a new token. @type {Map<string, ReturnType<typeof inputFields>>} */
const drafts = new Map();

/** @param {Route} route @param {string} path @param {Card} agentCard @param {Skill} skill @param {HTMLElement} answer */
function skillForm(route, path, { capabilities: { extensions = [] } }, skill, answer) {
  const declared = extensions.map(({ params }) => params?.skills?.[skill.id]);
  const [schema, price] = [declared.find((it) => it?.input)?.input, declared.find((it) => it?.price)?.price];
  const key = JSON.stringify([path, skill.id, schema]);
  const fields = drafts.get(key) ?? inputFields(schema, "Message", skill.examples?.[0]);
  drafts.set(key, fields);
  const call = () => ({
    url: shared.about.server + path,
    skill: skill.id,
    input: fields.read(),
    needsToken: shared.callerToken !== "",
  });
  const [shortly, withCurl] = [h("div"), h("div")];
  const spell = () => {
    show(shortly, command(fondacoCall(call())));
    show(withCurl, command(curlCall(call())));
  };
  let running = new AbortController();
  const run = (/** @type {Event} */ event) => {
    event.preventDefault();
    running.abort();
    running = new AbortController();
    const conversation = new Conversation(path, AbortSignal.any([route.signal, running.signal]));
    show(answer, conversation.element);
    answer.scrollIntoView({ block: "nearest" });
    void conversation.send(call());
  };
  spell();
  return h(
    "form",
    { class: "stack", onsubmit: run, oninput: spell },
    skill.description !== skill.id && h("p", { class: "faint" }, skill.description),
    fields.element,
    h("div", { class: "row" }, h("button", { class: "primary" }, "Run"), price && faint(`Costs ${price}`)),
    h("h3", {}, "The same call from a shell"),
    shortly,
    h("details", {}, h("summary", {}, "With curl"), withCurl),
  );
}
