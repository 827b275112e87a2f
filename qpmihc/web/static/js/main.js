// Starting the page.

import { json } from "./api.js";
import { clear, restore } from "./case.js";
import { startControls } from "./controls.js";
import { startDownloads } from "./downloads.js";
import { listenForFiles } from "./intake.js";
import { ask, notify } from "./messages.js";
import { renderRail } from "./rail.js";
import { renderResults } from "./results.js";
import { startStage } from "./stage.js";
import { changed, onChange, state } from "./state.js";
import { takenOver } from "./storage.js";

/** The other tab may have gone on to the next patient, so this one shows none. */
async function giveWay() {
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
  clear();
  const text = "The case can be open in one tab at a time. This tab takes no files until you use it here.";
  await ask("Open in another tab", text, "Use it here", { cancel: false });
  location.reload();
}

try {
  Object.assign(state, await json("models"));
  await restore();
  startControls();
  startStage();
  startDownloads();
  listenForFiles();
  onChange(renderRail);
  onChange(renderResults);
  changed();
  takenOver.then(giveWay);
} catch (error) {
  notify(`The page could not start. ${error.message}`);
}
