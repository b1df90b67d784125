// Form fields, made from a JSON Schema. The server validates; what a field cannot say is typed as JSON.

/** @import { Child, Input, Schema } from "./types.d.ts" */
import { shared } from "./api.js";
import { h } from "./dom.js";

/**
 * `read` gives JSON text, or `undefined` for a field that is left out.
 * @typedef {{ element: Child, read: () => string | undefined }} Field
 */

/** Deeper objects, and so recursive ones, are typed as JSON. */
const DEEPEST = 3;

/** @param {Child} label @param {Child} control @param {Child} [hint] */
export const labelled = (label, control, hint) =>
  h("label", { class: "field" }, h("span", {}, label), control, hint && h("small", {}, hint));

/** @param {string} hint */
export function tokenField(hint) {
  const input = h("input", { type: "password", autocomplete: "off" });
  input.value = shared.callerToken;
  input.addEventListener("input", () => (shared.callerToken = input.value.trim()));
  return labelled("Caller's token", input, hint);
}

/** Follows a reference, and takes the one choice beside null. @param {Schema} schema @param {Schema} root @returns {Schema} */
function resolved(schema, root) {
  const choices = schema.anyOf?.filter((choice) => choice.type !== "null");
  const chosen = { ...(choices?.length === 1 ? choices[0] : {}), ...schema };
  const [, place, name] = chosen.$ref?.match(/^#\/(\$defs|definitions)\/([^/]+)$/) ?? [];
  const whole = { ...(place === "$defs" ? root.$defs : root.definitions)?.[name], ...chosen };
  const types = [whole.type ?? []].flat().filter((type) => type !== "null");
  return { ...whole, type: types.length === 1 ? types[0] : undefined };
}

/** @param {string} text @returns {boolean} */
function isJson(text) {
  try {
    JSON.parse(text);
    return true;
  } catch {
    return false;
  }
}

/** @param {Schema} schema @param {boolean} required @returns {Field} */
function control({ type, enum: values, default: usual, minimum, maximum, minLength, maxLength }, required) {
  const preset = usual === undefined || usual === null ? "" : JSON.stringify(usual);
  const listed = values ?? (type === "boolean" ? [true, false] : null);
  if (listed) {
    const options = listed.map((value) =>
      h("option", { value: JSON.stringify(value) }, typeof value === "string" ? value : JSON.stringify(value)),
    );
    const select = h("select", { required }, h("option", { value: "" }, required ? "Choose…" : "(leave out)"), options);
    select.value = preset;
    return { element: select, read: () => select.value || undefined };
  }
  if (type === "string") {
    const input = h("input", {
      required,
      minlength: minLength,
      maxlength: maxLength,
      value: typeof usual === "string" && usual,
    });
    return { element: input, read: () => (input.value ? JSON.stringify(input.value) : undefined) };
  }
  if (type === "integer" || type === "number") {
    const input = h("input", {
      type: "number",
      required,
      min: minimum,
      max: maximum,
      step: type === "number" ? "any" : 1,
      value: preset,
    });
    // A browser also takes .5 and 007.
    return {
      element: input,
      read: () => (isJson(input.value) ? input.value : input.value && String(input.valueAsNumber)) || undefined,
    };
  }
  const area = h(
    "textarea",
    { class: "code", required, rows: 3, spellcheck: "false", placeholder: type === "array" ? "[ ] as JSON" : "JSON" },
    preset,
  );
  area.addEventListener("input", () =>
    area.setCustomValidity(!area.value.trim() || isJson(area.value) ? "" : "This is not JSON."),
  );
  return { element: area, read: () => (isJson(area.value) ? area.value.trim() : undefined) };
}

/** @param {string} name @param {Schema} given @param {Schema} root @param {boolean} required @param {number} depth @returns {Field} */
function field(name, given, root, required, depth) {
  const schema = resolved(given, root);
  const [label, properties] = [[name, !required && h("i", {}, " optional")], Object.entries(schema.properties ?? {})];
  if (properties.length === 0 || depth > DEEPEST) {
    const { element, read } = control(schema, required);
    return { element: labelled(label, element, schema.description), read };
  }
  const isRequired = (/** @type {string} */ key) => schema.required?.includes(key) ?? false;
  const fields = properties
    .toSorted(([a], [b]) => Number(isRequired(b)) - Number(isRequired(a)))
    .map(([key, property]) => ({ key, ...field(key, property, root, required && isRequired(key), depth + 1) }));
  const elements = fields.map(({ element }) => element);
  return {
    element: depth === 0 ? elements : h("fieldset", { class: "stack" }, h("legend", {}, label), elements),
    read() {
      const members = fields.flatMap(({ key, read }) =>
        read() === undefined ? [] : [`${JSON.stringify(key)}:${read()}`],
      );
      return members.length > 0 || required ? `{${members.join(",")}}` : undefined;
    },
  };
}

/**
 * The fields for a skill's input. With no schema, that is a message.
 * @param {Schema | undefined} schema @param {string} label @param {string} example @returns {{ element: Child, read: () => Input }}
 */
export function inputFields(schema, label, example = "") {
  if (schema) {
    const { element, read } = field("Input", schema, schema, true, 0);
    return { element, read: () => ({ json: read() ?? "null" }) };
  }
  const area = h("textarea", { required: true, rows: 3 }, example);
  area.addEventListener(
    "keydown",
    (event) => event.key === "Enter" && (event.ctrlKey || event.metaKey) && area.form?.requestSubmit(),
  );
  return { element: labelled(label, area), read: () => ({ text: area.value }) };
}
