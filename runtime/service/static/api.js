// Talking to the service, and telling the user how an action went.

const token = new URLSearchParams(location.search).get("token");
const sleep = (seconds) => new Promise((resolve) => setTimeout(resolve, seconds * 1000));
const now = () => performance.now() / 1000;
/** For a link or a video, which cannot send a header. */
const withToken = (path) => (token ? `${path}?token=${encodeURIComponent(token)}` : path);

/** The service answered, and gave a reason. Any other error is a failure of the connection. */
class Refusal extends Error {}

/** The deadline covers the body too: a connection that stalls must fail, or it would never be tried again. */
async function call(path, options = {}) {
  const { method, body, seconds = 8, read = (reply) => reply.json(), request = new AbortController() } = options;
  const timer = setTimeout(() => request.abort(), seconds * 1000);
  const headers = { ...(token && { Authorization: `Bearer ${token}` }), "Content-Type": "application/json" };
  try {
    const reply = await fetch(path, { method, headers, body: JSON.stringify(body), signal: request.signal });
    if (reply.ok) return await read(reply);
    const { detail } = await reply.json().catch(() => ({ detail: `The board answered with error ${reply.status}.` }));
    throw new Refusal(detail);
  } finally {
    clearTimeout(timer);
  }
}

const explain = (error) => (error instanceof Refusal ? withoutCommands(error.message) : "No connection to the board.");

/** Repeats a step endlessly, but not while the page is hidden, which spares the board and the battery. */
async function repeat(step, pause, onFailure = () => {}) {
  for (;;) {
    if (document.hidden)
      await new Promise((wake) => document.addEventListener("visibilitychange", wake, { once: true }));
    try {
      await step();
      if (pause) await sleep(pause);
    } catch (error) {
      onFailure(error);
      await sleep(pause || 0.3);
    }
  }
}

/** Keeps a section up to date, but only while it can be seen. A slow step waits longer, to leave room for pictures. */
function repeatOnScreen(id, step, pause) {
  repeat(async () => {
    if (!isOnScreen(id)) return;
    const started = now();
    await step();
    await sleep(pause + 5 * (now() - started));
  }, 0.3);
}

let noticeTimer;

/** A failure stays until it is dismissed. */
function notify(text, hasFailed = false) {
  clearTimeout(noticeTimer);
  Object.assign(byId("notice"), { hidden: false, className: hasFailed ? "failed" : "" });
  byId("notice-text").textContent = text;
  if (!hasFailed) noticeTimer = setTimeout(() => (byId("notice").hidden = true), 4000);
}

let lastActionEnded = 0;

/** `what` completes "Could not …". The action may return a sentence that confirms it. */
async function attempt(what, action) {
  try {
    const confirmation = await action();
    if (confirmation) notify(confirmation);
  } catch (error) {
    notify(`Could not ${what}. ${explain(error)}`, true);
  }
  lastActionEnded = now();
}

/** A button is disabled for a moment after its action, so that a double tap acts once. */
function onPress(id, action) {
  byId(id).onclick = async () => {
    byId(id).disabled = true;
    await Promise.all([action(), sleep(0.8)]);
    byId(id).disabled = false;
  };
}

byId("dismiss").onclick = () => (byId("notice").hidden = true);
for (const link of findAll("[data-download]"))
  Object.assign(link, { href: withToken(link.dataset.download), download: "" });
