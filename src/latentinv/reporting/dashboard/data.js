// What Python has stored in the page, and small helpers. A user's text only ever becomes a text node.
"use strict";
const byId = (id) => document.getElementById(id);
const DATA = JSON.parse(byId("data").textContent);
DATA.runs.forEach((run, place) => { run.place = place; });
DATA.rows.forEach((row, place) => { row.place = place; });

function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

const decoded = new Map();
function stored(index, Type) {
  if (!decoded.has(index)) {
    const text = atob(DATA.store[index]), bytes = new Uint8Array(text.length);
    for (let at = 0; at < text.length; at++) bytes[at] = text.charCodeAt(at);
    decoded.set(index, bytes.buffer);
  }
  return new Type(decoded.get(index));
}

const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const titled = (metric) => DATA.titles[metric] ?? metric;

// The items that have the same key, in the order of their first appearance.
function grouped(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = JSON.stringify(keyOf(item));
    groups.has(key) ? groups.get(key).push(item) : groups.set(key, [item]);
  }
  return [...groups.values()];
}

function save(name, content, type) {
  const address = URL.createObjectURL(new Blob([content], { type }));
  element("a", { href: address, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(address), 60000);
}

// Text with a button that copies it. Where the browser refuses, the text stays selected.
function copyable(text, what) {
  const block = element("pre", { tabIndex: 0 }, text);
  const button = element("button", { className: "save", ariaLabel: `Copy ${what}` }, "Copy");
  button.onclick = async () => {
    getSelection().selectAllChildren(block);
    await navigator.clipboard?.writeText(text).then(() => { button.textContent = "Copied"; }, () => {});
  };
  return element("div", { className: "copyable" }, block, button);
}
