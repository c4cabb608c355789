// The page's controls and counters. Text from anywhere goes in through `textContent` only.

import { Publisher } from "./publisher.js";
import { camera, testPicture } from "./sources.js";
import { Viewer } from "./viewer.js";

const REFRESH_MILLISECONDS = 500;
const RELAY_GONE = "The relay is gone. Start contrib/moqt-demo/serve again.";

const element = (id) => document.getElementById(id);
/** What this tab is doing, or did last: {role, stop}. */
let current;

function tell(text, kind = "busy") {
  element("status").textContent = text;
  element("status").className = kind;
}

async function ask(path) {
  const response = await fetch(path).catch(() => null);
  if (!response?.ok) throw new Error(RELAY_GONE);
  return response.json();
}

function readTrack() {
  const namespace = element("track").value.trim().split("/").filter(Boolean);
  const name = namespace.pop();
  if (namespace.length < 1 || namespace.length > 32) {
    throw new Error("A track is a namespace of 1 to 32 fields and a name, such as demo/video.");
  }
  return { namespace, name };
}

function setControls(mode) {
  for (const id of ["settings", "publish", "watch"]) element(id).disabled = mode !== "idle";
  for (const id of ["skip", "repeat"]) element(id).disabled = mode !== "publish";
  element("stop").disabled = mode === "idle";
  if (mode === "idle") return;
  for (const part of document.querySelectorAll("[data-mode]")) part.hidden = part.dataset.mode !== mode;
}

async function start(mode) {
  const role = new (mode === "publish" ? Publisher : Viewer)(element("picture"), tell);
  const stop = new AbortController();
  current = { role, stop };
  setControls(mode);
  tell("Connecting.");
  try {
    if (!globalThis.WebTransport) throw new Error("This browser has no WebTransport. Try a current Chromium.");
    const settings = {
      track: readTrack(),
      token: element("token").value.trim(),
      openSource: element("source").value === "camera" ? camera : testPicture,
      relay: await ask("relay.json"),
    };
    tell(await role.run(settings, stop.signal), "idle");
  } catch (error) {
    if (stop.signal.aborted) tell("Stopped.", "idle");
    else tell(error.message, "error");
  }
  setControls("idle");
}

function showCounts(prefix, counts) {
  for (const [name, count] of Object.entries(counts)) {
    element(`${prefix}-${name}`).textContent = count.toLocaleString("en");
  }
}

async function refreshLedger() {
  try {
    showCounts("ledger", await ask("ledger.json"));
    element("ledger-error").textContent = "";
  } catch (error) {
    element("ledger-error").textContent = error.message;
  }
  setTimeout(refreshLedger, REFRESH_MILLISECONDS);
}

/** The link carries the track, and never the token. */
function updateLink() {
  element("viewer-link").search = new URLSearchParams({ watch: element("track").value });
}

element("publish").onclick = () => start("publish");
element("watch").onclick = () => start("watch");
element("stop").onclick = () => current.stop.abort();
element("skip").onclick = () => current.role.skip();
element("repeat").onclick = () => current.role.repeat();
element("track").oninput = updateLink;
setControls("idle");
setInterval(() => showCounts("tab", current?.role.counts ?? {}), REFRESH_MILLISECONDS);
refreshLedger();

const watched = new URLSearchParams(location.search).get("watch");
if (watched) {
  element("track").value = watched;
  start("watch");
}
updateLink();
