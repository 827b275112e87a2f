// Starting the page.

import { json } from "./api.js";
import { restore } from "./case.js";
import { startControls } from "./controls.js";
import { startDownloads } from "./downloads.js";
import { listenForFiles } from "./intake.js";
import { notify } from "./messages.js";
import { renderRail } from "./rail.js";
import { renderResults } from "./results.js";
import { startStage } from "./stage.js";
import { changed, onChange, state } from "./state.js";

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
} catch (error) {
  notify(`The page could not start. ${error.message}`);
}
