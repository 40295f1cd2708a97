// The four plots. Plotly reads tags in its labels, so a user's text is escaped for it.
const PALETTE = ["#2563c9", "#e07b16", "#1f9d55", "#c92a4a", "#7c4dc4", "#0f9fb0", "#8a5a2b", "#d65db1", "#667085", "#a3a316"];
const GUIDE = { color: "#98a2b3", dash: "dash", width: 1 };
const plain = (value) => text(value).replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
const titled = (metric) => DATA.headline[metric] ?? metric;
const bars = (points) => ({ array: points.map((point) => point.error), thickness: 1.2, width: 3 });
const symbol = (runs) => (runs.some((run) => run.flags.length) ? "circle-open" : "circle");
// Values alone keep legends short, and the key comes along where a value would not explain itself.
const brief = (run, keys) => keys.filter((key) => key in run.settings).map((key) => (
  typeof run.settings[key] === "string" ? run.settings[key] : `${key.split(".").pop()}=${run.settings[key]}`
)).join(", ");
const label = (run) => [run.name, brief(run, DATA.keys)].filter(Boolean).join(": ");

function plot(id, traces, x, y, extra = {}) {
  const axis = ({ title, ...rest }) => ({ title: { text: plain(title) }, automargin: true, gridcolor: "#eef0f3", zeroline: false, ...rest });
  const note = { text: "Nothing to show for these runs", showarrow: false, xref: "paper", yref: "paper" };
  Plotly.react(id, traces, {
    xaxis: axis(x), yaxis: axis(y), colorway: PALETTE, margin: { t: 26, r: 10, b: 45, l: 55 },
    font: { family: "system-ui, sans-serif", size: 12 }, legend: { font: { size: 11 } }, hovermode: "closest",
    annotations: traces.length ? [] : [note], ...extra,
  }, { responsive: true, displaylogo: false, modeBarButtons: [["toImage", "zoom2d", "pan2d", "resetScale2d"]], toImageButtonOptions: { format: "svg" } });
}

function varying(runs, except) {
  return DATA.keys.filter((key) => !except.includes(key)
    && new Set(runs.filter((run) => key in run.settings).map((run) => run.settings[key])).size > 1);
}

// The runs as lines along the setting `key`, each with its name.
function lines(runs, key) {
  const others = key === "run" ? [] : varying(runs, [key, "seed", "trainer.seed", "operator.seed"]);
  return [...grouped(runs, (run) => describe(run, others)).values()].map((line) => [plain(brief(line[0], others)), line]);
}

function drawSweep(runs, metric, key) {
  const place = (run) => (key === "run" ? run.name : run.settings[key]);
  const usable = runs.filter((run) => metric in run.metrics && place(run) !== undefined);
  const places = [...new Set(usable.map(place))].sort(order);
  const numeric = places.every((value) => typeof value === "number");
  const traces = lines(usable, key).map(([name, line], number) => {
    const points = [...grouped(line, place)].sort(([a], [b]) => order(a, b)).map(
      ([x, own]) => ({ x, own, ...estimate(own.flatMap((run) => samples(run, metric))) }));
    return {
      name, mode: numeric ? "lines+markers" : "markers",
      x: points.map((point) => (numeric ? point.x : plain(point.x))), y: points.map((point) => point.mean),
      error_y: bars(points), marker: { size: 11 - 2 * (number % 3), symbol: points.map((point) => symbol(point.own)) },
    };
  });
  const wide = numeric && places[0] > 0 && places.at(-1) >= 4 * places[0];
  const x = { title: key, type: numeric ? (wide ? "log" : "linear") : "category" };
  if (numeric && places.length <= 12) x.tickvals = places;
  // Grouped markers would make Plotly start the axis at zero, as it does for bars.
  const ends = traces.flatMap((trace) => trace.y.flatMap((y, at) => [-1, 1].map((sign) => y + sign * trace.error_y.array[at])));
  const level = metric.endsWith("coverage") && ends.length ? [0.9] : [];
  const shapes = level.map((y) => ({ type: "line", xref: "paper", x0: 0, x1: 1, y0: y, y1: y, line: GUIDE }));
  ends.push(...level);
  const low = Math.min(...ends), high = Math.max(...ends), pad = 0.06 * (high - low) || 1;
  plot("sweep", traces, x, { title: titled(metric), range: ends.length ? [low - pad, high + pad] : undefined }, { scattermode: numeric ? "overlay" : "group", scattergap: 0.6, shapes });
}

function drawPaired(runs, metric, reference) {
  const points = runs.filter((run) => reference && run !== reference)
    .map((run) => ({ run, gaps: differences(run, reference, metric) }))
    .filter(({ gaps }) => gaps.length)
    .map(({ run, gaps }) => ({ run, ...estimate(gaps) }))
    .sort((a, b) => a.mean - b.mean);
  const trace = {
    mode: "markers", x: points.map((point) => point.mean), y: points.map((point) => plain(label(point.run))),
    error_x: bars(points), marker: { size: 7, symbol: points.map((point) => symbol([point.run])) },
  };
  plot("paired", points.length ? [trace] : [],
    { title: `Difference in ${titled(metric)}`, zeroline: true, zerolinecolor: "#667085", rangemode: "tozero" },
    { type: "category", showticklabels: points.length <= 24, tickfont: { size: 10 }, dtick: 1, showgrid: false });
}

function drawCalibration(runs) {
  const traces = runs.filter((run) => run.calibration).map((run) => (
    { name: plain(label(run)), mode: "lines+markers", x: run.calibration.levels, y: run.calibration.coverage }));
  const diagonal = { type: "line", x0: 0.5, y0: 0.5, x1: 1, y1: 1, line: GUIDE };
  plot("calibration", traces, { title: "Level of the interval" }, { title: "Coverage" }, { shapes: [diagonal], showlegend: true });
}

function drawTime(runs, metric, key) {
  const usable = runs.filter((run) => metric in run.metrics && "seconds" in run.metrics);
  const traces = lines(usable, key).map(([name, own]) => ({
    name, mode: usable.length <= 24 ? "markers+text" : "markers", textposition: "top center", cliponaxis: false,
    text: own.map((run) => plain(run.settings[key])), hovertext: own.map((run) => plain(label(run))),
    x: own.map((run) => run.metrics.seconds),
    y: own.map((run) => run.metrics[metric]), marker: { size: 8, symbol: own.map((run) => symbol([run])) },
  }));
  plot("time", traces, { title: "Seconds an observation", type: "log", minorloglabels: "complete" }, { title: titled(metric) });
}
