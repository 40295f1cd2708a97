// The four plots. Plotly reads tags in its labels, so a user's text is escaped for it.
const PALETTE = ["#2563c9", "#e07b16", "#1f9d55", "#c92a4a", "#7c4dc4", "#0f9fb0", "#8a5a2b", "#d65db1", "#667085", "#a3a316"];
// Each round through the colours takes the next of Plotly's symbols. The sign shows it in a legend.
const SYMBOLS = [["circle", "●"], ["square", "■"], ["diamond", "◆"], ["triangle-up", "▲"], ["triangle-down", "▼"], ["star", "★"]];
const GUIDE = { color: "#98a2b3", dash: "dash", width: 1 };
const PLOTS = ["sweep", "paired", "calibration", "time"];
// A generous width of a character of the labels, and the height of their lines, in pixels.
const CHARACTER = 6.6, LINE = 14.3;

const plain = (value) => String(value).replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

// The lines of a text, broken at spaces where it has them.
function wrapped(text, characters) {
  const width = Math.max(characters, 4);
  return text.match(new RegExp(`[^ ].{0,${width - 1}}(?= |$)|[^ ]{1,${width}}`, "gsu")) ?? [];
}

const label = (text, width = 50) => wrapped(text, width).map(plain).join("<br>");
const bars = (points) => ({ array: points.map(({ error }) => error), thickness: 1.2, width: 3 });
const isFlagged = ({ replicates }) => replicates.some((replicate) => replicate.flagged);

// A series with the look of its `number`. `meta` is what its legend shows.
function series(number, name, points, trace) {
  const color = PALETTE[number % PALETTE.length], [symbol, sign] = SYMBOLS[Math.floor(number / PALETTE.length) % SYMBOLS.length];
  const marker = { color, size: 8, symbol: points.map((point) => (point.flagged ? `${symbol}-open` : symbol)) };
  return { name: label(name, 70), meta: { name, color, sign }, marker, line: { color, width: 1.5 }, hoverinfo: "x+y+text", hovertext: label(name), ...trace };
}

function plot(id, traces, x, y, { note = "Nothing to show for these runs", ...extra } = {}) {
  const axis = ({ title, ...rest }, name) => {
    const range = address.get(`${id}.${name}`)?.split("_").map(Number);
    const zoom = range?.length === 2 && range.every(Number.isFinite) ? { range, autorange: false } : {};
    return { title: { text: plain(title), standoff: 6 }, automargin: true, gridcolor: "#eef0f3", zeroline: false, visible: traces.length > 0, ...rest, ...zoom };
  };
  const layout = {
    xaxis: axis(x, "x"), yaxis: axis(y, "y"), margin: { t: 10, r: 12, b: 40, l: 45 }, showlegend: false,
    font: { family: "system-ui, sans-serif", size: 12 }, hovermode: "closest",
    // On a touch screen, a drag has to scroll the page.
    dragmode: matchMedia("(pointer: coarse)").matches ? false : "zoom",
    ...extra, ...(traces.length ? {} : { annotations: [{ text: label(note, 40), showarrow: false, xref: "paper", yref: "paper" }] }),
  };
  Plotly.react(id, traces, { ...layout, width: byId(id).clientWidth }, { displayModeBar: false, doubleClick: "autosize", showTips: false });
  byId(id).removeAllListeners("plotly_relayout");
  byId(id).on("plotly_relayout", (event) => rememberZoom(id, event));
  byId(`${id}-legend`)?.replaceChildren(...traces.map(({ meta: { name, color, sign } }) => (
    element("li", {}, element("span", { style: `color: ${color}` }, `${sign} `), name))));
}

function rememberZoom(id, event) {
  const ranges = {};
  for (const name of ["x", "y"]) {
    const ends = [0, 1].map((end) => event[`${name}axis.range[${end}]`]);
    if (ends.every(isNumber)) ranges[`${id}.${name}`] = ends.map((end) => Number(end.toPrecision(8))).join("_");
    else if (event[`${name}axis.autorange`]) ranges[`${id}.${name}`] = null;
  }
  // Plotly is still drawing when it reports the zoom.
  setTimeout(() => change(ranges));
}

// Axes that come to show something else lose their zoom.
const NO_PLOT_ZOOM = Object.fromEntries(PLOTS.flatMap((id) => [[`${id}.x`, null], [`${id}.y`, null]]));

// The places along the axis, and the lines as figure.py has them: our rows, and each problem's best
// baseline. A row that does not depend on the axis' setting stands at every place.
function linesOf(view) {
  const key = view.against?.key, stands = (row, { value }) => (row.settings[key] ?? value) === value;
  const places = view.against?.places.filter(({ value }) => view.rows.some((row) => row.settings[key] === value)) ?? [{ value: "", short: "all" }];
  const psnr = (row) => estimateOf(view, row, "psnr").mean;
  const others = (row) => view.keys.filter((own) => own.key !== key && (row.ours || row.problem.includes(own.key)));
  const names = naming(view.rows, view.keys.filter((own) => own.key !== key));
  const drawn = view.rows.filter((row) => row.ours || (view.baselines && !Number.isNaN(psnr(row))));
  const lines = grouped(drawn, (row) => [row.ours, others(row).map((own) => row.settings[own.key])]).map((rows) => {
    const ranked = rows.toSorted((a, b) => psnr(b) - psnr(a));
    const points = places.map((place, at) => ({ place, at, row: ranked.find((row) => stands(row, place)) })).filter(({ row }) => row);
    const methods = [...new Set(points.map(({ row }) => row.method))], [{ ours, method }] = rows;
    const name = [...(ours ? [] : [methods.length > 1 ? "best baseline" : methods[0]]), ...phrasesOf(rows[0], names.filter((own) => others(rows[0]).includes(own)))];
    return { name: name.join(", ") || method, ours, points };
  });
  return { places, lines };
}

// The points of a line that have the metric in view, with its estimate.
function estimated(view, points) {
  return points.map((point) => ({ ...point, ...estimateOf(view, point.row, view.metric) }))
    .filter(({ mean }) => !Number.isNaN(mean)).map((point) => ({ ...point, flagged: isFlagged(point) }));
}

function numericAxis(values) {
  const wide = values[0] > 0 && values.at(-1) >= 4 * values[0];
  return { type: wide ? "log" : "linear", ...(values.length <= 12 ? { tickvals: values } : {}) };
}

// Names break into lines while they fit side by side. Beyond that they are turned, and then thinned.
function namedAxis(places) {
  const each = (byId("sweep").clientWidth - 70) / places.length, room = Math.floor(each / CHARACTER) - 1;
  const names = places.map(({ short }) => short || "not set"), turned = room < 10 && names.some((name) => name.length > room);
  const tickvals = names.map((_, at) => at).filter((at) => at % Math.max(Math.ceil(LINE / each), 1) === 0);
  return {
    type: "linear", tickvals, ticktext: tickvals.map((at) => label(names[at], turned ? 50 : room)), tickangle: turned ? -90 : 0,
    tickfont: { size: 11 }, showgrid: false, autorangeoptions: { include: [-0.5, places.length - 0.5] },
  };
}

function drawSweep(view) {
  const { places, lines } = linesOf(view), values = places.map(({ value }) => value), numeric = values.every(isNumber);
  const traces = lines.map(({ name, ours, points }, number) => {
    const found = estimated(view, points), shift = 0.5 * ((number + 0.5) / lines.length - 0.5);
    const trace = series(number, name, found, {
      mode: numeric ? "lines+markers" : "markers", hovertext: found.map(({ row }) => label(rowLabel(view, row))), hoverinfo: "y+text",
      x: found.map(({ place, at }) => (numeric ? place.value : at + shift)), y: found.map(({ mean }) => mean), error_y: bars(found),
    });
    trace.line.dash = ours ? "solid" : "dash";
    return trace;
  }).filter(({ x }) => x.length);
  const axis = { title: view.against?.key ?? "", ...(numeric ? numericAxis(values) : namedAxis(places)) };
  const longest = Math.max(...places.map(({ short }) => short.length));
  byId("sweep").style.height = axis.tickangle ? `${320 + longest * CHARACTER}px` : "";
  const level = view.metric?.endsWith("coverage") ? [{ type: "line", xref: "paper", x0: 0, x1: 1, y0: 0.9, y1: 0.9, line: GUIDE }] : [];
  byId("sweep-title").textContent = titled(view.metric ?? "Metric") + (view.against ? ` against ${view.against.label}` : "");
  plot("sweep", traces, axis, { title: titled(view.metric ?? "") }, { shapes: level, height: byId("sweep").clientHeight });
  const lacking = view.rows.some((row) => estimateOf(view, row, view.metric ?? "").lacking) && view.metric;
  byId("lacking").textContent = lacking ? "Some points are missing, because the page holds no means for this choice of seeds. The command under the summary gives them." : "";
}

// Each name stands above its point, so that the plot keeps its whole width.
function drawPaired(view) {
  const all = view.reference && view.metric ? view.rows.map((row) => ({ row, ...estimateOf(view, row, view.metric, view.reference) })) : [];
  const texts = rounded(all), width = Math.floor((byId("paired").clientWidth - 30) / CHARACTER);
  const others = all.map((point, at) => ({ ...point, flagged: isFlagged(point), text: `${rowLabel(view, point.row)}: ${texts[at].replaceAll(" ", "\u2009")}` }))
    .filter(({ row }) => row !== view.reference && (row.ours || view.baselines));
  const points = others.filter(({ mean }) => !Number.isNaN(mean)).sort((a, b) => b.mean - a.mean);
  let depth = 0;
  for (const point of points) point.y = depth += LINE * wrapped(point.text, width).length + 22;
  const trace = series(0, "", points, {
    mode: "markers", x: points.map(({ mean }) => mean), y: points.map(({ y }) => y), error_x: bars(points),
    hovertext: points.map(({ text }) => label(text)), hoverinfo: "text",
  });
  // The names have an axis of their own, which no zoom moves.
  const names = {
    mode: "text", xaxis: "x2", x: points.map(() => 0), y: points.map(({ y }) => y - 5), text: points.map(({ text }) => label(text, width)),
    textposition: "top right", textfont: { size: 11, shadow: "0 0 2px white, 0 0 2px white" }, hoverinfo: "skip", cliponaxis: false,
  };
  const xaxis2 = { overlaying: "x", range: [0, 1], fixedrange: true, visible: false };
  const title = `Δ ${titled(view.metric ?? "")}`, height = Math.max(depth + 70, 320);
  plot("paired", points.length ? [trace, names] : [],
    { title, side: "top", zeroline: true, zerolinecolor: "#98a2b3", rangemode: "tozero", automargin: false },
    { title: "", range: [height - 55, 0], fixedrange: true, showticklabels: false, tickvals: points.map(({ y }) => y) },
    { xaxis2, height, margin: { t: 50, r: 14, b: 5, l: 14 } });
  const unpaired = others.filter(({ mean, lacking }) => Number.isNaN(mean) && !lacking).length;
  byId("paired-caption").textContent = [
    ...(view.reference ? [`Each row minus ${referenceLabel(view)}, on the same images and seeds.`] : []),
    ...(unpaired ? [`Left out, with other images or without this metric: ${unpaired} of ${others.length}.`] : []),
    ...(others.some(({ lacking }) => lacking) ? ["The page lacks some differences for this choice. Show the summary as differences, and its command gives them."] : []),
  ].join(" ");
}

// A run by its name and the settings of its row.
function runLabel(view, run) {
  const row = view.rows.find((own) => own.ours && own.replicates.some(({ runs }) => runs.includes(run.place)));
  return [run.short, phrasesOf(row, view.naming).join(", ")].filter(Boolean).join(": ");
}

function drawCalibration(view) {
  const traces = view.ticked.filter((run) => run.calibration).map((run, number) => series(
    number, runLabel(view, run), run.calibration.levels, { mode: "lines+markers", x: run.calibration.levels, y: run.calibration.coverage }));
  const diagonal = { type: "line", x0: 0.5, y0: 0.5, x1: 1, y1: 1, line: GUIDE };
  plot("calibration", traces, { title: "Level of the interval" }, { title: "Coverage" },
    { shapes: traces.length ? [diagonal] : [], note: "Tick a run whose true images are known" });
}

function drawTime(view) {
  const traces = linesOf(view).lines.map(({ name, points }, number) => {
    const found = estimated(view, grouped(points, ({ row }) => row.place).map(([first]) => first))
      .map((point) => ({ ...point, seconds: estimateOf(view, point.row, "seconds").mean })).filter(({ seconds }) => seconds > 0);
    return series(number, name, found, {
      mode: "markers", x: found.map(({ seconds }) => seconds), y: found.map(({ mean }) => mean),
      hovertext: found.map(({ row }) => label(rowLabel(view, row))), textposition: "top center", cliponaxis: false,
      text: found.map(({ row }) => plain(row.shortSettings[view.against?.key] ?? "")),
    });
  }).filter(({ x }) => x.length);
  // Labels beside the points help only while they are few and short.
  if (traces.flatMap(({ text }) => text).join(" ").length <= 60) traces.forEach((trace) => { trace.mode = "markers+text"; });
  plot("time", traces, { title: "Seconds per image", type: "log", minorloglabels: "complete", nticks: 6 }, { title: titled(view.metric ?? "") });
}

// A saved plot stands alone, so it gets its legend or its caption.
async function savePlot(id) {
  const { data, layout, clientWidth, clientHeight } = byId(id), alone = structuredClone({ data, layout });
  let [width, height] = [clientWidth, clientHeight];
  if (id === "paired") {
    const caption = wrapped(byId("paired-caption").textContent, Math.floor(width / CHARACTER) - 4);
    alone.layout.margin.b = LINE * caption.length + 15;
    const place = { xref: "paper", yref: "paper", x: 0, y: 0, xanchor: "left", yanchor: "top", align: "left", showarrow: false };
    alone.layout.annotations = [{ ...place, text: caption.map(plain).join("<br>"), font: { size: 11 } }];
    height += alone.layout.margin.b;
  } else {
    const names = data.flatMap(({ meta }) => wrapped(meta.name, 70));
    Object.assign(alone.layout, { showlegend: true, legend: { font: { size: 11 } } });
    [width, height] = [640 + CHARACTER * Math.max(0, ...names.map((name) => name.length)), Math.max(height, 21 * names.length + 60)];
  }
  const picture = await Plotly.toImage(alone, { format: "svg", width, height, imageDataOnly: true });
  save(`${id}.svg`, picture, "image/svg+xml");
}
