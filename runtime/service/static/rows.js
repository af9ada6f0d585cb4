// A day's rows, as a list that is also their chart.

let rows = []; // newest first

const dayOf = (time) => new Date(time).toLocaleDateString([], { day: "numeric", month: "short", year: "numeric" });
const clockOf = (time) => new Date(time).toLocaleTimeString([], { hour: "2-digit", minute: "2-digit" });

async function refreshRows() {
  rows = await call("api/rows?limit=500");
  // Days go by the rows and not by this device's clock, because a board with no network may have the wrong date.
  for (const row of rows) row.days = [row.ended ?? rows[0].started, row.started].map(dayOf);
  const [menu, days] = [byId("day"), [...new Set(rows.flatMap((row) => row.days))]];
  const earlierDay = menu.selectedIndex > 0 && menu.value;
  showList("day", days, (day) => new Option(day, day));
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
  setText(
    byId("day-total"),
    shown.length ? `${countText(sum(shown.map((row) => row.total)))} counted on ${byId("day").value}` : "",
  );
  byId("legend").replaceChildren(...classes.map((name) => element("li", {}, ...classLabel(name))));
  // The model is part of each item because it decides the colours.
  showList(
    "row-list",
    shown.map((row) => ({ row, longest, model: settings?.model })),
    rowItem,
  );
}

const seenIn = (row) => shownCounts(row).filter(([, count]) => count);

function rowItem({ row, longest }) {
  const name = element("input", {
    value: row.name,
    dir: "auto",
    enterKeyHint: "done",
    ariaLabel: `Name of ${row.name} on ${row.source}`,
  });
  name.onchange = () => renameRow(row, name);
  const rename = element("button", {}, "Rename");
  rename.onclick = () => {
    name.focus();
    name.select();
  };
  const bars = seenIn(row).map(([label, count]) => {
    const bar = element("span", { title: `${label} ${count}` });
    Object.assign(bar.style, { width: `${(100 * count) / longest}%`, background: colourOf(label) });
    return bar;
  });
  const time = `${clockOf(row.started)} to ${row.ended ? clockOf(row.ended) : "now"}`;
  const counts = seenIn(row).map(([label, count]) => `${isolated(label)}\u00a0${countText(count)}`);
  const details = [[isolated(shortName(row.source)), time], counts].map((parts) =>
    element("small", {}, parts.join(" · ")),
  );
  const total = element("b", {}, countText(row.total));
  return element(
    "li",
    {},
    name,
    rename,
    total,
    element("div", { className: "bar" }, ...bars),
    element("p", {}, ...details),
  );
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

byId("day").onchange = showRows;
onPress("next-row", () => startRow(cameras.length > 1 ? null : chosen));
onPress("next-row-here", () => startRow(chosen));
