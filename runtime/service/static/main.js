// Puts the page together, and keeps it up to date.

async function refreshOverview() {
  const asked = now();
  const overview = await call("api/overview", { seconds: 4 });
  offline = "";
  if (asked < lastActionEnded) return; // or it would undo on screen what the user has just done
  updateSettings(overview.settings);
  updateCameras(overview.sources);
  extendHistories();
  showOverview();
}

function showOffline(error) {
  offline = explain(error);
  extendHistories();
  showOverview();
}

function showOverview() {
  document.body.classList.toggle("offline", Boolean(offline));
  showStates();
  if (!chosen) return;
  for (const label of findAll("#title, .camera-name")) setText(label, chosen.name);
  byId("snapshot").setAttribute("aria-label", `Snapshot of ${chosen.name}`);
  byId("collect").setAttribute("aria-label", `Save the frame of ${chosen.name} for labelling`);
  const hasRows = cameras.some((camera) => camera.stats.source.counted);
  byId("next-row").hidden = !hasRows;
  byId("next-row-here").hidden = !chosen.stats.source.counted;
  showSection("rows", hasRows);
  showSection("map", hasRows && chosen.stats.gps);
  showSection("recordings", chosen.stats.recording);
  for (const show of [showCounts, showSpeed, showBoard, showSettings, showRows]) show();
}

const prefersDark = matchMedia("(prefers-color-scheme: dark)");
const isPhoneSideways = matchMedia("(orientation: landscape) and (max-height: 500px)");

function applyAppearance() {
  const theme = byId("theme").value;
  document.documentElement.classList.toggle("dark", theme === "auto" ? prefersDark.matches : theme === "dark");
  document.body.classList.toggle("filled", isPhoneSideways.matches || Boolean(document.fullscreenElement));
  if (chosen) drawPicture(chosen);
}

for (const menu of findAll("#labels, #theme")) {
  menu.value = remembered(menu.id) ?? menu.value;
  menu.onchange = () => {
    remembered(menu.id, menu.value);
    applyAppearance();
  };
}
prefersDark.onchange = isPhoneSideways.onchange = onresize = document.onfullscreenchange = applyAppearance;
byId("full-screen").hidden = !document.fullscreenEnabled;
byId("full-screen").onclick = () =>
  document.fullscreenElement
    ? document.exitFullscreen()
    : document.documentElement.requestFullscreen().then(() => scrollTo(0, 0));

async function saveForLabelling(camera) {
  await call(`api/collect?source=${camera.index}`, { method: "POST" });
  return `Saved the frame of ${camera.name} on the board, for labelling.`;
}

onPress("snapshot", () => chosen && attempt(`save a snapshot of ${chosen.name}`, () => saveSnapshot(chosen)));
onPress("collect", () => chosen && attempt(`save the frame of ${chosen.name}`, () => saveForLabelling(chosen)));

applyAppearance();
setInterval(showStates, 200);
repeat(refreshOverview, 0.8, showOffline);
repeat(followChosenCamera, 0);
repeat(refreshOtherCameras, 0.25);
repeatOnScreen("rows", refreshRows, 3);
repeatOnScreen("map", refreshMap, 5);
repeatOnScreen("recordings", refreshRecordings, 10);
