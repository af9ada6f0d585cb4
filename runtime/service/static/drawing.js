// Drawing a picture with its boxes, on the screen and in a snapshot.

const CAPTION_HEIGHT = 84; // of a snapshot
const pixelDensity = () => Math.min(devicePixelRatio, 2); // more would cost bytes, and look no sharper

/** Boxes are drawn at the screen's resolution, so they stay sharp on a small picture. */
function drawPicture(camera) {
  if (cameras.length > 1) paint(camera.thumbnail, camera.picture, 240, 1);
  if (camera !== chosen) return;
  const { width = 16, height = 9 } = camera.picture?.result ?? {};
  const view = byId("view");
  if (camera.picture) view.style.setProperty("--aspect", width / height);
  const shownWidth = Math.min(view.clientWidth, (view.clientHeight * width) / height);
  const density = pixelDensity();
  paint(
    byId("picture"),
    camera.picture,
    shownWidth * density,
    density * (shownWidth < 500 ? 1 : 1.4),
    byId("labels").value,
  );
  if (!camera.stats.source.counted) showCounts();
}

/** `unit` is the scale of lines and text, in the canvas's pixels. `footer` leaves room under the picture. */
function paint(canvas, picture, width, unit, labels = "none", footer = 0) {
  canvas.width = width; // which also clears it
  if (!picture) return;
  const { bitmap, result } = picture;
  const scale = canvas.width / result.width;
  canvas.height = Math.round(result.height * scale) + footer;
  const pen = canvas.getContext("2d");
  pen.drawImage(bitmap, 0, 0, canvas.width, canvas.height - footer);
  const found = result.detections.map((one) => ({ ...one, box: one.box.map((side) => side * scale) })).reverse();
  for (const detection of found) drawBox(pen, detection, unit);
  if (labels !== "none") for (const detection of found) drawLabel(pen, detection, unit, labels === "scores");
}

/** The line lies outside the box, clear of the fruit. A fruit gets its track id when it is counted. */
function drawBox(pen, { box: [left, top, right, bottom], label, track_id }, unit) {
  const isWaiting = track_id === null;
  const line = (isWaiting ? 1.2 : 1.8) * unit;
  pen.setLineDash(isWaiting ? [3 * unit, 3 * unit] : []);
  for (const [colour, width] of [
    ["#000a", line + unit],
    [colourOf(label), line],
  ]) {
    Object.assign(pen, { strokeStyle: colour, lineWidth: width });
    pen.strokeRect(left - line / 2, top - line / 2, right - left + line, bottom - top + line);
  }
}

const isolated = (name) => `\u2068${name}\u2069`; // for names written right to left

function drawLabel(pen, { box: [left, top], label, score }, unit, withScore) {
  const text = isolated(label) + (withScore ? ` ${Math.round(score * 100)}%` : "");
  const height = 13 * unit;
  pen.font = `700 ${0.8 * height}px system-ui, sans-serif`;
  const width = pen.measureText(text).width + 0.4 * height;
  const x = Math.max(0, Math.min(left - 2 * unit, pen.canvas.width - width));
  const y = Math.max(0, top - height - unit);
  pen.fillStyle = colourOf(label);
  pen.fillRect(x, y, width, height);
  pen.fillStyle = "#000";
  pen.fillText(text, x + 0.2 * height, y + 0.78 * height);
}

/** The frame on screen, above a caption with the camera, the time and the counts. */
async function saveSnapshot(camera) {
  if (!camera.picture) throw new Refusal("There is no picture yet.");
  const taken = new Date(Date.now() - 1000 * (now() - camera.picture.captured));
  const { title, counts, total } = tallyOf(camera);
  const lines = [
    [`${countText(total)} in total`, ...counts.map(([name, count]) => `${isolated(name)} ${countText(count)}`)],
    [isolated(camera.name), isolated(title), taken.toLocaleString()],
  ];
  const canvas = element("canvas");
  paint(canvas, camera.picture, Math.max(960, camera.picture.bitmap.width), 1.6, byId("labels").value, CAPTION_HEIGHT);
  const pen = canvas.getContext("2d");
  pen.fillStyle = "#fff";
  pen.fillRect(0, canvas.height - CAPTION_HEIGHT, canvas.width, CAPTION_HEIGHT);
  lines.forEach((parts, line) => {
    Object.assign(pen, { fillStyle: "#000", font: `${line ? "500 20px" : "700 28px"} system-ui, sans-serif` });
    pen.fillText(parts.join("  ·  "), 16, canvas.height - 47 + 32 * line, canvas.width - 32);
  });
  const file = await new Promise((resolve) => canvas.toBlob(resolve, "image/jpeg", 0.92));
  const localTime = new Date(taken - 60000 * taken.getTimezoneOffset()).toISOString().slice(0, 19);
  const download = `${camera.name}_${localTime.replace("T", "_")}.jpg`.replace(/[^\p{L}\p{M}\p{N}_.]+/gu, "-");
  const link = element("a", { href: URL.createObjectURL(file), download });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60000);
  return `Saved a snapshot of ${camera.name}.`;
}
