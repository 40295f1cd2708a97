// One observation across the chosen runs and their baselines, on shared colour scales.
const GREY = [[0, 0, 0], [255, 255, 255]];
const HEAT = [[0, 0, 4], [81, 18, 124], [183, 55, 121], [252, 137, 97], [252, 253, 191]];
const OWN = ["truth", "measurement", "mean", "std", "error"];

function unpacked(picture) {
  if (!picture) return undefined;
  const [low, high] = picture.range;
  const values = Array.from(pooled(picture.at, Uint8Array), (step) => (step === 255 ? NaN : low + (step * (high - low)) / 254));
  return { ...picture, values };
}

function gap(image, truth) {
  if (!truth) return undefined;
  const values = image.values.map((value, index) => Math.abs(value - truth.values[index]));
  return { shape: image.shape, values, range: [0, values.reduce((a, b) => Math.max(a, b), 0)] };
}

function colour(share, stops) {
  if (Number.isNaN(share)) return [205, 216, 232];
  const place = Math.min(Math.max(share, 0), 1) * (stops.length - 1);
  const below = Math.min(Math.floor(place), stops.length - 2);
  return stops[below].map((value, channel) => value + (place - below) * (stops[below + 1][channel] - value));
}

// Three channels on a grey scale show as colour, other channels side by side, and a signal as a curve.
function painted({ shape: [channels, height, width], values }, [low, high], stops, curve = height === 1) {
  const share = (channel, index) => (values[channel * height * width + index] - low) / (high - low || 1);
  if (curve) {
    const canvas = element("canvas", { width: 264, height: 132 });
    const pen = canvas.getContext("2d");
    for (let channel = 0; channel < channels; channel++) {
      pen.beginPath();
      for (let index = 0; index < width; index++) pen.lineTo((264 * index) / (width - 1), 130 - 128 * share(channel, index));
      pen.stroke();
    }
    return canvas;
  }
  const coloured = channels === 3 && stops === GREY;
  const canvas = element("canvas", { width: coloured ? width : channels * width, height });
  const pixels = new ImageData(canvas.width, height);
  for (let at = 0; at < canvas.width * height; at++) {
    const column = at % canvas.width, index = Math.floor(at / canvas.width) * width + (column % width);
    const rgb = coloured ? [0, 1, 2].map((channel) => 255 * share(channel, index)) : colour(share(Math.floor(column / width), index), stops);
    pixels.data.set([...rgb, 255], 4 * at);
  }
  canvas.getContext("2d").putImageData(pixels, 0, 0);
  if (canvas.width > 3 * height && height > 1) canvas.style.height = "132px";
  return canvas;
}

function imageRows(runs, index, withBaselines) {
  const rows = [], baselines = new Map();
  for (const run of runs.filter((own) => own.images[index])) {
    const all = run.images[index], own = Object.fromEntries(OWN.map((name) => [name, unpacked(all[name])]));
    const psnr = (prefix) => (run.each[`${prefix}psnr`] === undefined ? [] : [`${pooled(run.each[`${prefix}psnr`], Float32Array)[index].toFixed(1)} dB`]);
    rows.push({ title: run.name, lines: [brief(run, DATA.keys), ...psnr(""), ...run.marks[index]], ...own });
    for (const name of withBaselines ? Object.keys(all) : []) {
      const key = `${name} ${all[name].at}`;
      if (OWN.includes(name) || name.endsWith("_std") || baselines.has(key)) continue;
      const mean = unpacked(all[name]), lines = [`as in run ${run.name}`, ...psnr(`baselines.${name}.`)];
      baselines.set(key, { ...own, title: name, lines, mean, std: unpacked(all[`${name}_std`]), error: gap(mean, own.truth) });
    }
  }
  return [rows, [...baselines.values()]];
}

function drawImages(runs, index, withBaselines) {
  const [ours, baselines] = imageRows(runs, index, withBaselines);
  // The runs set the scales. A baseline that blows up would leave nothing else to see.
  const span = (...names) => {
    const ends = ours.flatMap((row) => names.flatMap((name) => row[name]?.range ?? []));
    return [Math.min(...ends), Math.max(...ends)];
  };
  // Different operators' measurements have different units, so each shape has its own scale.
  const kinds = grouped(ours.filter((row) => row.measurement), (row) => String(row.measurement.shape));
  const measured = (picture) => {
    const ends = kinds.get(String(picture.shape)).flatMap((row) => row.measurement.range);
    return [Math.min(...ends), Math.max(...ends)];
  };
  const grey = [span("truth", "mean"), GREY], heat = [[0, span("std", "error")[1]], HEAT];
  const columns = [["Truth", "truth", ...grey], ["Measurement", "measurement", span("measurement"), GREY],
    ["Mean", "mean", ...grey], ["Uncertainty", "std", ...heat], ["Error", "error", ...heat],
  ].filter(([, name]) => ours.some((row) => row[name]));
  const ramp = { shape: [1, 1, 64], values: Array.from({ length: 64 }, (_, step) => step / 63) };
  const headings = columns.map(([title, name, scale, stops]) => element("th", {},
    title, element("small", {}, name === "measurement" && kinds.size > 1 ? "a scale for each kind"
      : scale.map((end) => String(Number(end.toPrecision(2)))).join(" to ")), painted(ramp, [0, 1], stops, false)));
  const rows = [...ours, ...baselines].map((row) => element("tr", {},
    element("th", {}, row.title, ...row.lines.map((line) => element("small", {}, line))),
    ...columns.map(([, name, scale, stops]) => element("td", {}, row[name] ? painted(row[name], name === "measurement" ? measured(row[name]) : scale, stops) : ""))));
  const corner = element("th", {}, ours.length ? "" : "Tick a finished run to see its images.");
  byId("images").replaceChildren(element("thead", {}, element("tr", {}, corner, ...headings)), element("tbody", {}, ...rows));
}
