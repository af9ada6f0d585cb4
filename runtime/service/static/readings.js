// The chosen camera's counts and speed, and the board's readings.

const CHART_POINTS = 50;
const FEW_CLASSES = 6;

/** The classes that are shown. Of a long list, only those that have been seen, most first. */
function shownCounts({ counts, hidden }) {
  const shown = Object.entries(counts).filter(([name]) => !hidden.map(classKey).includes(classKey(name)));
  return shown.length > FEW_CLASSES ? shown.filter(([, count]) => count).sort((a, b) => b[1] - a[1]) : shown;
}

/** Photos are not tracked, so they have no rows: their counts are those of the picture on screen. */
function tallyOf({ stats, picture }) {
  if (stats.source.counted)
    return { title: stats.row?.name ?? "Total", counts: shownCounts(stats), total: stats.total };
  const labels = picture?.result.detections.map((detection) => detection.label) ?? [];
  const counts = [...new Set(labels)].sort().map((name) => [name, labels.filter((label) => label === name).length]);
  return { title: "This photo", counts, total: labels.length };
}

function showCounts() {
  const { title, counts, total } = tallyOf(chosen);
  setText(byId("row"), title);
  setText(byId("total"), countText(total));
  showList(
    "counts",
    counts.map(([name, count]) => [name, count, colourOf(name)]),
    ([name, count]) => element("li", {}, ...classLabel(name), element("b", {}, countText(count))),
  );
}

const withUnit = (value, unit, digits = 0) =>
  value === null || value === undefined ? null : `${value.toFixed(digits)}${unit}`;

function extendHistories() {
  for (const { history, stats } of cameras) {
    history.push(offline ? { fps: null, gpu: null } : { fps: stats.fps, gpu: stats.gpu.load_percent });
    if (history.length > CHART_POINTS) history.shift();
  }
}

function showChart(name, unit, digits, ceiling) {
  const values = chosen.history.map((readings) => readings[name]);
  const top = ceiling ?? Math.max(1, ...values);
  const bars = values.map((value, index) => `M${index + CHART_POINTS - values.length} 100v${(-100 * value) / top}`);
  byId(`${name}-chart`).firstChild.setAttribute("d", bars.join(""));
  setText(byId(name), withUnit(values[values.length - 1], unit, digits) ?? "–");
}

function showSpeed() {
  showChart("fps", "", 1);
  showChart("gpu", "%", 0, 100);
  byId("gpu").parentElement.hidden = chosen.stats.gpu.load_percent === null;
}

function readingsOf({ gpu, cpu, power, memory, disk, gps, stages_ms: stages, ...stats }) {
  return {
    Name: stats.board,
    Model: stats.model,
    Engine: stats.model && `${stats.backend} ${stats.precision}`.toUpperCase().replace("TENSORRT", "TensorRT"),
    "Input size": stats.shape?.join("×"),
    GPS: gps && (gps.fix ? "Has a fix" : "No fix"),
    "GPU temperature": withUnit(gpu.temperature_c, " °C"),
    "CPU temperature": withUnit(cpu.temperature_c, " °C"),
    "GPU clock": withUnit(gpu.clock_mhz, " MHz"),
    "CPU load": withUnit(cpu.load_percent, "%"),
    Power: withUnit(power.watts, " W", 1),
    "Power mode": power.mode,
    "Memory in use": withUnit(memory.used_mb && memory.used_mb / 1024, " GB", 1),
    "Disk free": withUnit(disk.free_mb && disk.free_mb / 1024, " GB", 1),
    Camera: chosen.name,
    Letterbox: withUnit(stages.preprocess, " ms", 1),
    Inference: withUnit(stages.inference, " ms", 1),
    NMS: withUnit(stages.postprocess, " ms", 1),
    Tracking: withUnit(stages.tracking, " ms", 1),
    "Capture to result": withUnit(stats.frame_age_ms, " ms"),
    "Frames dropped": countText(stats.dropped),
  };
}

/** Nothing that the board said stays up once it cannot be reached. */
function showBoard() {
  const { stats } = chosen;
  const readings = Object.entries(offline ? { Connection: "None" } : readingsOf(stats)).filter(([, text]) => text);
  const readingItem = ([name, text]) => element("div", {}, element("dt", {}, name), element("dd", {}, text));
  showList("readings", readings, readingItem);
  for (const id of ["advice", "warnings"])
    showList(id, offline ? [] : stats[id], (text) => element("li", {}, withoutCommands(text)));
  byId("has-advice").hidden = !byId("advice").children.length;
  byId("loading").hidden = Boolean(offline) || !stats.loading;
  byId("recording").hidden = Boolean(offline || stats.recording_problem) || !stats.recording;
}
