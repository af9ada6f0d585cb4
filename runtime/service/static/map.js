// The plot of where the chosen day's fruit are.

async function refreshMap() {
  if (!rows.length) await refreshRows();
  const names = new Map(rowsOfDay().map((row) => [row.id, row.name]));
  const places = names.size ? await call(`api/map?first_row=${Math.min(...names.keys())}`) : [];
  const shown = places.filter((place) => names.has(place.row));
  const fix = chosen.stats.gps?.fix ? "" : "The GPS has no fix now. ";
  setText(
    byId("fix"),
    fix + (shown.length ? "North is up. A larger dot is more fruit." : "No fruit has a position yet."),
  );
  byId("plot").hidden = !shown.length;
  if (shown.length) plot(byId("plot"), shown, names);
}

/** A field is small enough to be flat. Gives metres east and south of its middle. */
function inMetres(places) {
  const [first] = places;
  const east = places.map(
    ({ longitude }) => (longitude - first.longitude) * Math.cos((first.latitude * Math.PI) / 180),
  );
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
  Object.assign(pen, { fillStyle: getComputedStyle(canvas).color, font: "700 13px system-ui, sans-serif" });
  const metres = 10 ** Math.floor(Math.log10(width / 2 / scale));
  pen.fillRect(12, height - 12, metres * scale, 3);
  pen.fillText(`${metres} m`, 12, height - 17);
  drawRowNames(pen, labels);
}

/** A name that would cover another is left out. */
function drawRowNames(pen, labels) {
  pen.textAlign = "center";
  const placed = [];
  for (const [name, [x, y]] of labels) {
    if (placed.some(([left, top]) => Math.abs(left - x) < 70 && Math.abs(top - y) < 15)) continue;
    pen.fillText(name, x, y, 70);
    placed.push([x, y]);
  }
}
