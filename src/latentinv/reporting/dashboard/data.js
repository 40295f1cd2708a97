// The runs, and statistics over their images. A user's text only ever becomes a text node.
"use strict";
const DATA = JSON.parse(document.getElementById("data").textContent);
const byId = (id) => document.getElementById(id);

function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

const decoded = new Map();
function pooled(index, Type) {
  if (!decoded.has(index)) {
    decoded.set(index, Uint8Array.from(atob(DATA.pool[index]), (sign) => sign.charCodeAt(0)).buffer);
  }
  return new Type(decoded.get(index));
}

const sum = (values) => values.reduce((total, value) => total + value, 0);
const shown = (value) => (Number.isFinite(value) ? String(Number(value.toPrecision(4))) : "");
const text = (value) => (value === undefined ? "" : String(value));
const order = (a, b) =>
  typeof a === "number" && typeof b === "number"
    ? a - b
    : text(a).localeCompare(text(b), "en", { numeric: true });

function grouped(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    groups.has(key) ? groups.get(key).push(item) : groups.set(key, [item]);
  }
  return groups;
}

function describe(run, keys = DATA.keys) {
  return keys.filter((key) => key in run.settings).map((key) => `${key}=${run.settings[key]}`).join(" ");
}

// A run's values of a metric, one for each image. Coverage counts pixels, so its images have weights.
function samples(run, metric) {
  if (!(metric in run.each)) {
    const value = run.metrics[metric];
    return value === undefined ? [] : [{ run, image: "all", value, weight: 1 }];
  }
  const keys = pooled(run.keys, Uint32Array);
  const counts = metric.endsWith("coverage") ? run.each[metric.replace(/coverage$/, "uncertain_pixels")] : undefined;
  const weights = counts === undefined ? null : pooled(counts, Float32Array);
  return Array.from(pooled(run.each[metric], Float32Array), (value, index) => (
    { run, image: keys[index] ?? index, value, weight: weights ? weights[index] : 1 }
  )).filter((sample) => Number.isFinite(sample.value));
}

// The mean and its standard error. Images recur under each seed, so the error is clustered by both:
// the two variances add, less that of single values, which each of them holds.
function estimate(all) {
  const total = sum(all.map((sample) => sample.weight));
  const mean = sum(all.map((sample) => sample.weight * sample.value)) / total;
  const [images, seeds, single] = [(sample) => sample.image, (sample) => sample.run, (sample) => sample].map((keyOf) => {
    const gaps = [...grouped(all, keyOf).values()].map(
      (group) => sum(group.map((sample) => sample.weight * (sample.value - mean))) / total);
    return gaps.length > 1 ? (sum(gaps.map((gap) => gap * gap)) * gaps.length) / (gaps.length - 1) : 0;
  });
  return { mean, error: Math.sqrt(Math.max(images + seeds - single, images, seeds)) };
}

function differences(run, reference, metric) {
  const base = new Map(samples(reference, metric).map((sample) => [sample.image, sample.value]));
  return samples(run, metric)
    .filter((sample) => base.has(sample.image))
    .map((sample) => ({ ...sample, value: sample.value - base.get(sample.image) }));
}
