// Building the page. The scripts are joined into one module, in the order that page.py gives.

const byId = (id) => document.getElementById(id);
const findAll = (selector) => [...document.querySelectorAll(selector)];
const countText = (value) => value.toLocaleString();
const sum = (values) => values.reduce((total, value) => total + value, 0);

/** Children that are strings always become text, never markup. */
function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

/** Unchanged text is left alone, or a screen reader would say it again. */
function setText(target, text) {
  if (target.textContent !== text) target.textContent = text;
}

/** Rebuilds only the entries whose items have changed, and none that is being pressed or typed in. */
function showList(id, items, build) {
  const list = byId(id);
  items.forEach((item, index) => {
    const [key, entry] = [JSON.stringify(item), list.children[index]];
    if (entry?.key === key || entry?.querySelector(":active, input:focus")) return;
    const made = Object.assign(build(item), { key });
    if (entry) entry.replaceWith(made);
    else list.append(made);
  });
  while (list.children.length > items.length) list.lastChild.remove();
}

function showSection(id, isShown) {
  for (const part of findAll(`#${id}, nav [href="#${id}"]`)) part.hidden = !isShown;
}

function isOnScreen(id) {
  const { top, bottom } = byId(id).getBoundingClientRect();
  return bottom > 0 && top < innerHeight;
}

/** This device's own choices. A browser that blocks storage just forgets them. */
function remembered(key, value) {
  try {
    if (value !== undefined) localStorage.setItem(key, value);
    return localStorage.getItem(key);
  } catch {
    return null;
  }
}

/** Commands and options are no use on a phone, so the sentences that hold them are left out. */
function withoutCommands(text) {
  const sentences = text.replace(/([.!?])\s+/g, "$1\n").split("\n");
  return sentences.filter((sentence) => !/(^|\s)--\w|\bsudo\b|`/.test(sentence)).join(" ") || sentences[0];
}
