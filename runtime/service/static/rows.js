// A day's rows, as a list that is also their chart, and the plot of where their fruit are.

let rows = []; // newest first

const dayOf = (time) => new Date(time).toLocaleDateString([], { day: "numeric", month: "short", year: "numeric" });
const clockOf = (time) => new Date(time).toLocaleTimeString([], { hour: "2-digit", minute: "2-digit" });

async function refreshRows() {
  rows = await call("api/rows?limit=500");
  // Days go by the rows and not by this device's clock, because a board with no network may have the wrong date.
  for (const row of rows) row.days = [row.ended ?? rows[0].started, row.started].map(dayOf);
  const [menu, days] = [byId("day"), [...new Set(rows.flatMap((row) => row.days))]];
  const earlierDay = menu.selectedIndex > 0 && menu.value;
  fill("day", days, (day) => new Option(day, day));
  menu.value = days.includes(earlierDay) ? earlierDay : days[0];
  menu.hidden = days.length < 2;
  showRows();
}

const rowsOfDay = () => rows.filter((row) => row.days.includes(byId("day").value));

/** An open row takes the newest counts, so that the list agrees with the first screen. */
function upToDate(row) {
  const { counts, hidden, total } = cameras.find(({ stats }) => stats.row?.id === row.id)?.stats ?? row;
  return { ...row, counts, hidden, total };
}

function showRows() {
  const shown = rowsOfDay().map(upToDate);
  const longest = Math.max(1, ...shown.map((row) => row.total));
  const classes = [...new Set(shown.flatMap((row) => seenIn(row).map(([name]) => name)))];
  setText(byId("day-total"), shown.length ? `${number(sum(shown.map((row) => row.total)))} counted on ${byId("day").value}` : "");
  byId("legend").replaceChildren(...classes.map((name) => element("li", {}, ...classLabel(name))));
  fill("row-list", shown.map((row) => ({ row, longest, model: settings?.model })), rowItem);
}

const seenIn = (row) => shownCounts(row).filter(([, count]) => count);

function rowItem({ row, longest }) {
  const name = element("input", { value: row.name, dir: "auto", enterKeyHint: "done", ariaLabel: `Name of ${row.name} on ${row.source}` });
  name.onchange = () => renameRow(row, name);
  const rename = element("button", { onclick: () => (name.focus(), name.select()) }, "Rename");
  const bars = seenIn(row).map(([label, count]) => {
    const bar = element("span", { title: `${label} ${count}` });
    Object.assign(bar.style, { width: `${(100 * count) / longest}%`, background: colourOf(label) });
    return bar;
  });
  const time = `${clockOf(row.started)} to ${row.ended ? clockOf(row.ended) : "now"}`;
  const counts = seenIn(row).map(([label, count]) => `${isolated(label)}\u00a0${number(count)}`);
  const details = [[isolated(shortName(row.source)), time], counts].map((parts) => element("small", {}, parts.join(" · ")));
  const total = element("b", {}, number(row.total));
  return element("li", {}, name, rename, total, element("div", { className: "bar" }, ...bars), element("p", {}, ...details));
}

async function renameRow(row, input) {
  input.blur(); // puts a phone's keyboard away
  await attempt(`rename ${row.name} on ${row.source}`, async () => {
    const { name } = await call(`api/rows/${row.id}`, { method: "PATCH", body: { name: input.value } });
    row.name = name;
    refreshRows().catch(() => {});
    return `Renamed the row on ${row.source} to ${name}.`;
  });
  input.value = row.name;
}

/** On one camera, or with none given, on all. */
function startRow(camera) {
  const where = camera?.name ?? "all cameras";
  return attempt(`start the next row on ${where}`, async () => {
    const started = await call(camera ? `api/rows?source=${camera.index}` : "api/rows", { method: "POST", body: {} });
    setTimeout(() => Promise.allSettled([refreshOverview(), refreshRows()])); // once this action has ended
    return `Started ${[...new Set(started.map((row) => row.name))].join(" and ")} on ${where}.`;
  });
}

async function refreshMap() {
  if (!rows.length) await refreshRows();
  const names = new Map(rowsOfDay().map((row) => [row.id, row.name]));
  const places = names.size ? await call(`api/map?first_row=${Math.min(...names.keys())}`) : [];
  const shown = places.filter((place) => names.has(place.row));
  const fix = chosen.stats.gps?.fix ? "" : "The GPS has no fix now. ";
  setText(byId("fix"), fix + (shown.length ? "North is up. A larger dot is more fruit." : "No fruit has a position yet."));
  byId("plot").hidden = !shown.length;
  if (shown.length) plot(byId("plot"), shown, names);
}

/** A field is small enough to be flat. Gives metres east and south of its middle. */
function inMetres(places) {
  const [first] = places;
  const east = places.map(({ longitude }) => (longitude - first.longitude) * Math.cos((first.latitude * Math.PI) / 180));
  const south = places.map(({ latitude }) => first.latitude - latitude);
  return [east, south].map((degrees) => {
    const middle = (Math.min(...degrees) + Math.max(...degrees)) / 2;
    return degrees.map((value) => 111200 * (value - middle));
  });
}

function plot(canvas, places, names) {
  const { clientWidth: width, clientHeight: height } = canvas;
  Object.assign(canvas, { width: 2 * width, height: 2 * height });
  const pen = canvas.getContext("2d");
  pen.scale(2, 2);
  const [east, south] = inMetres(places);
  const scale = Math.min((width / 2 - 40) / Math.max(1, ...east), (height / 2 - 40) / Math.max(1, ...south));
  const most = Math.max(...places.map((place) => place.fruit));
  const labels = new Map();
  pen.fillStyle = "#e0263fb0";
  places.forEach(({ row, fruit }, index) => {
    const [x, y] = [width / 2 + scale * east[index], height / 2 + scale * south[index]];
    pen.beginPath();
    pen.arc(x, y, 1 + 3.5 * Math.sqrt(fruit / most), 0, 2 * Math.PI);
    pen.fill();
    if (!labels.has(names.get(row))) labels.set(names.get(row), [x, y - 10]);
  });
  Object.assign(pen, { fillStyle: getComputedStyle(canvas).color, font: "700 13px system-ui, sans-serif", textAlign: "center" });
  const placed = [];
  for (const [name, [x, y]] of labels) {
    if (placed.some(([left, top]) => Math.abs(left - x) < 70 && Math.abs(top - y) < 15)) continue;
    pen.fillText(name, x, y, 70);
    placed.push([x, y]);
  }
  const metres = 10 ** Math.floor(Math.log10(width / 2 / scale));
  pen.fillRect(12, height - 12, metres * scale, 3);
  pen.textAlign = "left";
  pen.fillText(`${metres} m`, 12, height - 17);
}

byId("day").onchange = showRows;
onPress("next-row", () => startRow(cameras.length > 1 ? null : chosen));
onPress("next-row-here", () => startRow(chosen));
