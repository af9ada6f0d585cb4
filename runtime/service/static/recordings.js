// The recordings: a list, a player and downloads.

let recordingsShown = 30;

async function refreshRecordings() {
  const recordings = await call(`api/recordings?limit=${recordingsShown + 1}`);
  byId("older").hidden = recordings.length <= recordingsShown;
  showList("recording-list", recordings.slice(0, recordingsShown), recordingItem);
}

function recordingItem({ source, started, video, detections, video_bytes }) {
  const title = `${cameras[source]?.name ?? `Camera ${source}`}, ${dayOf(started)}`;
  const address = (name) => withToken(`api/recordings/${name}`);
  const link = (name, text) => element("a", { className: "button", href: address(name), download: name }, text);
  const onclick = () => play(address(video), `${title}, ${clockOf(started)}`);
  const size = video ? `, ${withUnit(video_bytes / 1e6, "\u00a0MB", 1)}` : "";
  const caption = element("p", {}, clockOf(started), element("small", {}, title + size));
  const videoButtons = video ? [element("button", { className: "primary", onclick }, "Play"), link(video, "MP4")] : [];
  return element("li", {}, caption, ...videoButtons, ...(detections ? [link(detections, "JSON")] : []));
}

function play(address, title) {
  byId("screening").hidden = false;
  setText(byId("playing"), title);
  Object.assign(byId("player"), { src: address, autoplay: true });
  byId("screening").scrollIntoView({ block: "nearest" });
}

byId("player").onerror = () => {
  byId("screening").hidden = true;
  const cause = offline || "It may have only just begun, or be in a format that browsers lack. Try downloading it.";
  notify(`Could not play the recording of ${byId("playing").textContent}. ${cause}`, true);
};
onPress("older", () => {
  recordingsShown *= 4;
  return attempt("list the older recordings", refreshRecordings);
});
