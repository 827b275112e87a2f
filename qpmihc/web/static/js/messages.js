// Telling and asking the user.

import { byId, element } from "./dom.js";

/** A message that stays until it is dismissed. Its topic is "info", or else the kind of work that failed. */
export function notify(text, topic = "error") {
  const notices = byId("notices");
  if ([...notices.children].some((notice) => notice.firstChild.textContent === text)) return;
  const close = element("button", { className: "link", onclick: () => notice.remove() }, "Dismiss");
  const notice = element("p", { className: "notice" }, element("span", {}, text), close);
  notice.dataset.topic = topic;
  notices.append(notice);
}

/** Take away the messages on one topic, or all. */
export function dismiss(topic) {
  for (const notice of [...byId("notices").children]) if (!topic || notice.dataset.topic === topic) notice.remove();
}

export const isAsking = () => Boolean(document.querySelector("dialog.question"));

/** Resolves to the text of the action that the user chose, or to "". With `cancel: false`, one must be chosen. */
export function ask(title, text, actions, { cancel = true, extra = null } = {}) {
  const no = element("button", { type: "button", autofocus: true, onclick: () => dialog.close() }, "Cancel");
  const choices = [actions].flat().map((value) => element("button", { className: "primary", value }, value));
  const buttons = element("div", { className: "actions" }, cancel && no, choices);
  const form = element("form", { method: "dialog" }, element("h2", {}, title), element("p", {}, text), extra, buttons);
  const dialog = element("dialog", { className: "question", ariaLabel: title }, form);
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      if (!cancel && !dialog.returnValue) return dialog.showModal();
      dialog.remove();
      resolve(dialog.returnValue);
    };
  });
}
