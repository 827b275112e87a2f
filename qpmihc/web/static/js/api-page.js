// The OpenAPI description as a page, with a form to try each request.

import { send } from "./api.js";
import { byId, element, fill, saveFile } from "./dom.js";

const SHOWN_CHARACTERS = 20_000;

/** A schema in a few words, with links to the schemas that it names. */
function typeOf(schema) {
  const joined = (schemas, word) => schemas.flatMap((each, index) => [index ? word : "", ...typeOf(each)]);
  if (schema.$ref) {
    const name = schema.$ref.split("/").at(-1);
    return [element("a", { href: `#${name}` }, name)];
  }
  if (schema.anyOf) return joined(schema.anyOf, " or ");
  if (schema.enum) return [schema.enum.join(" | ")];
  if (schema.prefixItems) return ["[", ...joined(schema.prefixItems, ", "), "]"];
  if (schema.items) return ["list of ", ...typeOf(schema.items)];
  if (schema.additionalProperties) return ["map of ", ...typeOf(schema.additionalProperties)];
  return [schema.format === "binary" ? "file" : schema.type];
}

function fields(entries) {
  const row = ({ name, schema, required }) =>
    element(
      "tr",
      {},
      element("th", { scope: "row" }, element("code", {}, name)),
      element("td", {}, typeOf(schema), !required && " (optional)"),
      element("td", {}, schema.description),
    );
  return entries.length && element("table", {}, entries.map(row));
}

function content(label, part) {
  const [mediaType, { schema }] = Object.entries(part.content)[0];
  return element(
    "p",
    {},
    element("b", {}, label),
    " ",
    typeOf(schema),
    element("span", { className: "quiet" }, ` ${mediaType}`),
  );
}

function tryForm(path, { parameters = [], requestBody }) {
  const takesJson = requestBody?.content["application/json"];
  const body = requestBody && (takesJson ? element("textarea", { rows: 5 }) : element("input", { type: "file" }));
  const labelled = (label, input) =>
    element("label", { className: "field" }, label, Object.assign(input, { required: true }));
  const answer = element("pre", { role: "status" });
  const submit = async () => {
    const given = takesJson ? JSON.parse(body.value) : body?.files[0];
    const response = await send(`.${path}?${new URLSearchParams(new FormData(form))}`, given);
    if (response.headers.get("Content-Type")?.includes("json")) {
      return `${response.status}\n${(await response.text()).slice(0, SHOWN_CHARACTERS)}`;
    }
    saveFile(await response.blob(), path.split("/").at(-1));
    return `${response.status}\nThe answer was downloaded.`;
  };
  const onsubmit = async (event) => {
    event.preventDefault();
    answer.textContent = await submit().catch((error) => error.message);
  };
  const inputs = parameters.map(({ name }) => labelled(name, element("input", { name })));
  const button = element("button", { className: "primary" }, "Send");
  const form = element("form", { onsubmit }, inputs, body && labelled("Body", body), button, answer);
  return element("details", {}, element("summary", {}, "Try it"), form);
}

function operation(path, method, details) {
  return element(
    "section",
    {},
    element("h3", {}, element("span", { className: "method" }, method.toUpperCase()), element("code", {}, path)),
    element("p", {}, details.description),
    fields(details.parameters ?? []),
    details.requestBody && content("Takes", details.requestBody),
    content("Gives", details.responses[200]),
    tryForm(path, details),
  );
}

function schemaSection([title, { description, properties, required = [] }]) {
  const entries = Object.entries(properties).map(([name, schema]) => ({
    name,
    schema,
    required: required.includes(name),
  }));
  return element("section", { id: title }, element("h3", {}, title), element("p", {}, description), fields(entries));
}

const { info, paths, components } = await (await send("openapi.json")).json();
byId("description").textContent = info.description;
const operations = Object.entries(paths).flatMap(([path, methods]) =>
  Object.entries(methods).map(([method, details]) => operation(path, method, details)),
);
fill(byId("operations"), operations);
fill(byId("schemas"), Object.entries(components.schemas).map(schemaSection));
