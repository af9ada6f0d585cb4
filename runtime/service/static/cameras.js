// The cameras. Each keeps its own picture, stats and history, so nothing of one can show under another's name.

const LIVE_SECONDS = 2;
let cameras = [];
let chosen = null;
let offline = ""; // why the board cannot be reached

/** An address without its scheme and user, or a path without its folders. */
const shortName = (name) => name.replace(/^\w+:\/\/([^/]*@)?|^\/.*\/(?=.)/, "");

function newCamera(name, index) {
  const camera = { name, index, picture: null, history: [], refusal: "" };
  camera.thumbnail = element("canvas");
  camera.badge = element("span");
  camera.button = element(
    "button",
    { onclick: () => choose(camera) },
    camera.thumbnail,
    element("bdi", {}, name),
    camera.badge,
  );
  return camera;
}

function updateCameras(sources) {
  // Two cameras can have one name, once the secrets in their addresses are hidden.
  const given = sources.map((stats) => shortName(stats.source.name));
  const names = given.map((name, index) =>
    given.indexOf(name) === given.lastIndexOf(name) ? name : `${name} (${index})`,
  );
  const areNew = names.join("\n") !== cameras.map((camera) => camera.name).join("\n");
  if (areNew) cameras = names.map(newCamera);
  for (const camera of cameras) camera.stats = sources[camera.index];
  if (!areNew) return;
  byId("cameras").replaceChildren(...cameras.map((camera) => camera.button));
  byId("cameras").hidden = !document.body.classList.toggle("several", cameras.length > 1);
  choose(cameras.find((camera) => camera.name === remembered("camera")) ?? cameras[0]);
  byId("cameras").scrollTo(chosen.button.offsetLeft, chosen.button.offsetTop);
}

function choose(camera) {
  if (camera === chosen) return;
  chosen = camera;
  remembered("camera", camera.name);
  pictureRequest?.abort();
  drawPicture(camera);
  showOverview();
}

/** "Live" depends on the age of the picture on screen. A slow source is allowed the time between its frames. */
function stateOf({ name, picture, stats, refusal }) {
  const age = picture ? now() - picture.captured : Infinity;
  const isFresh = age < LIVE_SECONDS + 1 / (stats.fps || Infinity);
  if (isFresh && !stats.problem)
    return stats.picture_problem ? { label: "Check", kind: "caution" } : { label: "Live", kind: "live" };
  if (offline) return { label: "Offline", problem: `${offline} Trying again…` };
  if (!stats.model) return { label: "Starting", problem: withoutCommands(stats.problem ?? "") };
  if (stats.problem) return { label: "No picture", problem: `${name}: ${withoutCommands(stats.problem)}` };
  if (!picture) return { label: "Waiting", problem: refusal };
  const label = age < 100 ? `${Math.round(age)} s old` : `${Math.round(age / 60)} min old`;
  return { label, problem: refusal || "This picture is not live. Waiting for a new one…" };
}

function showBadge(badge, canvas, { label, kind }) {
  setText(badge, label);
  badge.className = `badge ${kind ?? ""}`;
  canvas.classList.toggle("old", !kind);
}

function showStates() {
  const state = chosen ? stateOf(chosen) : { label: offline ? "Offline" : "Connecting", problem: offline };
  showBadge(byId("state"), byId("picture"), state);
  setText(byId("problem"), state.problem ?? "");
  for (const camera of cameras) {
    showBadge(camera.badge, camera.thumbnail, stateOf(camera));
    camera.button.setAttribute("aria-pressed", camera === chosen);
  }
}

// A sleeping phone's clock stops, so a picture from before the page was hidden has no known age.
document.addEventListener("visibilitychange", () => {
  for (const camera of cameras) setPicture(camera, null);
});
