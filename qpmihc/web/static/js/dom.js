// Building the page. Text is only ever added as text, never parsed as HTML.

export const byId = (id) => document.getElementById(id);

export function element(tag, properties = {}, ...children) {
  const { style = {}, ...rest } = properties;
  const node = Object.assign(document.createElement(tag), rest);
  Object.assign(node.style, style);
  node.append(...children.flat().filter(Boolean));
  return node;
}

/** Replace a node's children, and give the keyboard's focus to the new child with the old one's id. */
export function fill(node, ...children) {
  const focused = node.contains(document.activeElement) && document.activeElement.id;
  node.replaceChildren(...children.flat().filter(Boolean));
  if (focused) byId(focused)?.focus({ preventScroll: true });
}

/** Give a menu its options, as [value, text]. The same ones are left alone, so that an open menu stays open. */
export function setOptions(select, options, value) {
  const shown = [...select.options].map((option) => [option.value, option.textContent]);
  if (JSON.stringify(shown) !== JSON.stringify(options)) {
    fill(
      select,
      options.map(([key, text]) => new Option(text, key)),
    );
  }
  select.value = value;
}

export function saveFile(blob, name) {
  const href = URL.createObjectURL(blob);
  element("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
