// Telling and asking the user.

import { byId, element } from "./dom.js";

/** A message that stays until it is dismissed. */
export function notify(text, kind = "error") {
  const notices = byId("notices");
  if ([...notices.children].some((notice) => notice.firstChild.textContent === text)) return;
  const dismiss = element("button", { className: "link", onclick: () => dismiss.parentNode.remove() }, "Dismiss");
  notices.append(element("p", { className: `notice ${kind}` }, element("span", {}, text), dismiss));
}

/** Resolves to whether the user agreed. With `cancel: false`, agreeing is the only way on. */
export function ask(title, text, action, { cancel = true, extra = null } = {}) {
  const no = element("button", { type: "button", autofocus: true, onclick: () => dialog.close() }, "Cancel");
  const yes = element("button", { className: "primary", value: "yes" }, action);
  const actions = element("div", { className: "actions" }, cancel && no, yes);
  const form = element("form", { method: "dialog" }, element("h2", {}, title), element("p", {}, text), extra, actions);
  const dialog = element("dialog", { ariaLabel: title }, form);
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      if (!cancel && dialog.returnValue !== "yes") return dialog.showModal();
      dialog.remove();
      resolve(dialog.returnValue === "yes");
    };
  });
}
