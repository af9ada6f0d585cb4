// Fetching pictures at a size that suits the link. The next is asked for only once one has come, so none queue up.

const SIDES = [160, 240, 320, 480, 640, 960, 1280]; // each takes about twice the bytes of the one before
const SMALL = SIDES.indexOf(320); // the largest size that counts as small
let sizeIndex = SMALL - 1; // in SIDES
let pictureRequest = null;

/** Gives the seconds that the picture spent on the link, and the part of them that its size caused. */
async function fetchPicture(camera, side, after, options) {
  const asked = now();
  const read = async (reply) => ({ answered: now(), reply, form: reply.status === 200 && (await reply.formData()) });
  const { answered, reply, form } = await call(`api/frame?source=${camera.index}&after=${after}&side=${side}`, {
    ...options,
    read,
  });
  if (!form) return null;
  const [sequence, age, waited] = ["X-Sequence", "X-Age", "X-Waited"].map((name) => Number(reply.headers.get(name)));
  const times = { total: now() - asked - waited, transfer: now() - answered };
  const bitmap = await createImageBitmap(form.get("picture"));
  // The picture is taken to have left the board as early as it could have, so its age is never understated.
  const picture = { bitmap, sequence, captured: asked + waited - age, result: JSON.parse(form.get("result")) };
  setPicture(camera, document.hidden ? null : picture);
  return times;
}

function setPicture(camera, picture) {
  camera.picture?.bitmap.close();
  Object.assign(camera, { picture, refusal: "" });
  drawPicture(camera);
  showStates();
}

/** Small pictures only have to come in time. Larger ones must also keep the motion smooth. */
function adaptSize({ total, transfer }) {
  const { clientWidth, clientHeight } = byId("view");
  const isSharpEnough = 1.2 * SIDES[sizeIndex] >= Math.max(clientWidth, clientHeight) * pixelDensity();
  if (total > 0.75 || (sizeIndex > SMALL && transfer > 0.25)) sizeIndex = Math.max(0, sizeIndex - 1);
  else if (total < 0.45 && (sizeIndex < SMALL || transfer < 0.06) && !isSharpEnough)
    sizeIndex = Math.min(sizeIndex + 1, SIDES.length - 1);
}

async function followChosenCamera() {
  const camera = chosen;
  if (!camera) return sleep(0.05);
  const request = (pictureRequest = new AbortController());
  try {
    const options = { request, seconds: sizeIndex > 1 ? 2 : 5 };
    const times = await fetchPicture(camera, SIDES[sizeIndex], camera.picture?.sequence ?? 0, options);
    if (times) adaptSize(times);
  } catch (error) {
    if (camera !== chosen) return;
    camera.refusal = error instanceof Refusal ? explain(error) : "";
    if (!request.signal.aborted) throw error;
    sizeIndex = sizeIndex > 1 ? 1 : 0; // it timed out, so the link is much weaker than it was
  }
}

/** One at a time, because a browser opens few connections. On a weak link the chosen camera gets most of the time. */
async function refreshOtherCameras() {
  for (const camera of cameras) {
    if (camera === chosen || camera.stats.problem || document.hidden) continue;
    const isWeak = sizeIndex < SMALL;
    const times = await fetchPicture(camera, isWeak ? SIDES[0] : SIDES[1], 0).catch(() => null);
    if (isWeak && times) await sleep(4 * times.total);
  }
}
