// The settings. Those of detection follow the service, so that every open page agrees.

let settings = null;
let colours = new Map();
// What the user has asked for and the service has yet to confirm.
const wanted = { conf: null, classes: new Map(), model: null };
let isSending = false;

const classKey = (name) => name.trim().toLowerCase();
const colourOf = (name) => colours.get(classKey(name)) ?? "#9aa396"; // grey for a class of an earlier model
const isClassOn = (name) => wanted.classes.get(name) ?? settings.classes.includes(name);
const matchesSearch = (name) => classKey(name).includes(classKey(byId("class-search").value));

function classLabel(name) {
  const swatch = element("span", { className: "swatch" });
  swatch.style.background = colourOf(name);
  return [swatch, element("bdi", {}, name)];
}

function updateSettings(current) {
  settings = current;
  colours = new Map(current?.names.map((name, id) => [classKey(name), current.colours[id]]));
}

function showSettings() {
  byId("detection").disabled = !settings;
  if (!settings) return;
  if (document.activeElement !== byId("conf")) byId("conf").value = wanted.conf ?? settings.conf;
  const loading = wanted.model ?? settings.loading;
  showList("model", settings.models, (name) => new Option(name, name));
  if (byId("model").value !== (loading ?? settings.model)) byId("model").value = loading ?? settings.model;
  byId("model").disabled = Boolean(loading);
  byId("model").parentElement.hidden = settings.models.length < 2;
  setText(byId("model-state"), loading ? `Loading ${loading}…` : "");
  showClasses();
}

function showClasses() {
  const names = [...new Set(settings.names)];
  byId("class-tools").hidden = names.length <= FEW_CLASSES;
  if (byId("class-tools").hidden) byId("class-search").value = "";
  showList(
    "classes",
    names.map((name) => [name, colourOf(name)]),
    ([name]) => {
      const onclick = () => switchClasses([name], !isClassOn(name));
      return element("button", { onclick }, ...classLabel(name));
    },
  );
  findAll("#classes button").forEach((button, index) => {
    button.setAttribute("aria-pressed", isClassOn(names[index]));
    button.hidden = !matchesSearch(names[index]);
  });
}

function switchClasses(names, isOn) {
  for (const name of names) wanted.classes.set(name, isOn);
  sendChanges();
}

function setConfidence(conf) {
  wanted.conf = conf;
  byId("conf").value = conf;
  sendChanges();
}

function stepConfidence(steps) {
  const next = Math.round(20 * (wanted.conf ?? settings.conf)) + steps;
  setConfidence(Math.min(19, Math.max(1, next)) / 20);
}

/** Quick taps become one request. It names only the classes that were tapped, so it undoes no other page's change. */
async function sendChanges() {
  showSettings();
  if (isSending) return;
  isSending = true;
  while (wanted.conf !== null || wanted.classes.size) {
    await sleep(0.3);
    const [conf, classes] = [wanted.conf, [...wanted.classes]];
    const [show, hide] = [true, false].map((state) =>
      classes.filter(([, isOn]) => isOn === state).map(([name]) => name),
    );
    const what = [conf !== null && "the confidence", classes.length && "the classes"].filter(Boolean).join(" or ");
    await attempt(`change ${what}`, () => patchSettings({ conf, show, hide }));
    if (wanted.conf === conf) wanted.conf = null;
    for (const [name, isOn] of classes) if (wanted.classes.get(name) === isOn) wanted.classes.delete(name);
    showSettings();
  }
  isSending = false;
}

async function patchSettings(body, seconds) {
  updateSettings(await call("api/settings", { method: "PATCH", body, seconds }));
}

async function switchModel(model) {
  wanted.model = model;
  showSettings();
  await attempt(`switch to ${model}`, () => patchSettings({ model }, 300).then(() => `All cameras now use ${model}.`));
  wanted.model = null;
  showSettings();
}

// The confidence has buttons and no slider, because a scroll that starts on a slider moves it.
byId("conf-down").onclick = () => stepConfidence(-1);
byId("conf-up").onclick = () => stepConfidence(1);
byId("conf").onchange = ({ target }) => {
  if (!target.reportValidity()) return;
  target.blur();
  setConfidence(target.valueAsNumber);
};
byId("model").onchange = ({ target }) => switchModel(target.value);
byId("class-search").oninput = showClasses;
byId("all-classes").onclick = () => switchClasses(settings.names.filter(matchesSearch), true);
byId("no-classes").onclick = () => switchClasses(settings.names.filter(matchesSearch), false);
