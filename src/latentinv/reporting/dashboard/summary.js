// The rows of pooled runs, and the summary's table. Every estimate is looked up, as lookup.py says.

// The mean and standard error of a row's metric, or of its paired difference from a `reference`, over
// the runs in view. A mean of NaN says that there is none, and `lacking` that the page does not hold it.
function estimateOf(view, row, metric, reference = null) {
  const table = reference ? DATA.differences : DATA.means, block = table.blocks[`${row.place} ${reference?.place ?? ""}`];
  const none = { mean: NaN, error: NaN, replicates: [], lacking: false };
  if (!block) return { ...none, lacking: true };
  const kept = block.terms.map(([own, theirs]) => (
    Boolean(view.runOf(row.replicates[own]) && (!reference || view.runOf(reference.replicates[theirs])))));
  const replicates = block.terms.filter((_, at) => kept[at]).map(([own]) => row.replicates[own]);
  if (!replicates.length) return none;
  const subset = table.subsets[kept.length].indexOf(kept.map(Number).join("")), column = table.metrics.indexOf(metric);
  if (subset < 0 || column < 0) return { ...none, replicates, lacking: true };
  const start = 2 * (block.start + subset * table.metrics.length + column);
  const [mean, error] = stored(table.at, Float64Array).subarray(start, start + 2);
  return { mean, error, replicates, lacking: false };
}

// The `keys` for a legend, as `Summary.naming` chooses them.
function naming(rows, keys) {
  if (keys.length <= DATA.keysInAName) return keys;
  const different = (chosen) => grouped(rows, (row) => [row.method, ...chosen.map(({ key }) => row.settings[key])]).length;
  return keys.toSorted((a, b) => b.isChoice - a.isChoice).reduce(
    (needed, key) => (different([...needed, key]) > different(needed) ? [...needed, key] : needed), []);
}

const phrasesOf = (row, keys) => keys.flatMap(({ key }) => row.phrases[key] ?? []);
const runsOf = (view, replicates) => replicates.map(view.runOf).filter(Boolean);

// Our rows go by their settings, and a baseline's by its name too.
function rowLabel(view, row) {
  const phrases = phrasesOf(row, view.naming);
  return [...(row.ours && phrases.length ? [] : [row.method]), ...phrases].join(", ");
}

function referenceLabel(view) {
  const names = runsOf(view, view.reference.replicates).map((run) => run.short);
  return `${rowLabel(view, view.reference)} (${names.length > 1 ? "runs" : "run"} ${names.join(", ")})`;
}

// A column of estimates as text, with the decimals that `_rounded` in summary.py gives it.
function rounded(found) {
  const errors = found.map(({ error }) => error).filter(Boolean).sort((a, b) => a - b);
  const size = errors[errors.length >> 1] ?? (Math.max(0, ...found.map(({ mean }) => Math.abs(mean) / 10 || 0)) || 1);
  const cell = (parts) => {
    const decimals = clamp(1 - Math.floor(Math.log10(Math.min(size, Math.max(0, ...parts.map(Math.abs)) || Infinity))), 0, 9);
    return parts.map((part) => part.toFixed(decimals).replace(/^-(?=[0.]*$)/, "")).join(" ± ");
  };
  return found.map(({ mean, error, lacking }) => (lacking ? "?" : cell([mean, error].filter(Number.isFinite))));
}

// The summary that is in view: for each row its estimates, and the counts of what they rest on.
function summaryOf(view) {
  const metrics = [...new Set([...DATA.defaults.metrics, view.metric])].filter(Boolean);
  const reference = view.differences ? view.reference : null;
  const lines = view.rows.map((row) => {
    const found = metrics.map((metric) => estimateOf(view, row, metric, reference)), replicates = found[0]?.replicates ?? [];
    const total = (at) => (row.replicates[0].counts[at] === null ? null : replicates.reduce((sum, own) => sum + own.counts[at], 0));
    return { row, found, replicates, counts: Object.fromEntries(DATA.counts.map((name, at) => [name, total(at)])) };
  });
  return { metrics, reference, lines };
}

function drawSummary(view) {
  const { metrics, reference, lines } = summaryOf(view);
  const converged = ({ images, unconverged }) => (unconverged === null || !images ? "" : `${images - unconverged}/${images}`);
  const columns = [
    ...view.keys.map(({ key, label }) => ({ title: label, cells: lines.map(({ row }) => row.shortSettings[key] ?? "") })),
    ...metrics.map((metric, at) => (
      { title: `${reference ? "Δ " : ""}${titled(metric)}`, cells: rounded(lines.map(({ found }) => found[at])), className: "number" })),
    { title: "Converged", cells: lines.map(({ counts }) => converged(counts)), className: "number" },
    { title: "Misfits", cells: lines.map(({ counts }) => counts.misfitting ?? ""), className: "number" },
    { title: "Runs", cells: lines.map(({ replicates }) => runsOf(view, replicates).map((run) => run.short).join(", ")) },
  ];
  const method = (row) => element("span", { className: "name" }, row.name + (row === reference ? " (reference)" : ""));
  byId("summary").replaceChildren(
    element("thead", {}, element("tr", {}, element("th", { scope: "col" }, "Method"),
      ...columns.map(({ title, className = "" }) => element("th", { scope: "col", className }, title)))),
    element("tbody", {}, ...lines.map(({ row }, at) => element("tr", {}, element("th", { scope: "row" }, method(row)),
      ...columns.map(({ cells, className = "" }) => element("td", { className }, cells[at]))))));

  const omitted = grouped(view.runs.filter((run) => run.status !== "finished"), (run) => run.status);
  byId("summary-caption").textContent = [
    reference ? `Paired differences (Δ) ± one standard error: each row minus ${referenceLabel(view)}.` : "Means ± one standard error over images and seeds.",
    ...omitted.map((runs) => `Left out as ${runs[0].status}: ${runs.map((run) => run.short).join(", ")}.`),
    ...(lines.some(({ found }) => found.some((own) => own.lacking)) ? ["A ? is a number that only the command below gives."] : []),
  ].join(" ");
  byId("command").replaceChildren(copyable(commandOf(view, metrics, reference), "command"));
}

// The command writes into a folder of its own, since it would replace this page by a filtered one.
function commandOf(view, metrics, reference) {
  const quoted = (text) => (/^[\w.,/-]+$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`);
  const options = {
    filter: `${FILTER.applied} ${view.filter}`.trim(),
    metrics: metrics.join(","),
    against: view.against?.key,
    reference: reference && runsOf(view, reference.replicates)[0].name,
    out: "exported",
  };
  const given = Object.entries(options).filter(([, value]) => value);
  return [DATA.command, ...given.map(([name, value]) => `--${name}=${quoted(value)}`)].join(" ");
}

// The columns are those of the command's runs-summary.csv.
function saveSummary(view) {
  const { metrics, reference, lines } = summaryOf(view);
  const names = (replicates) => runsOf(view, replicates).map((run) => run.name).join(" ");
  const last = reference ? [names(reference.replicates)] : [];
  const rows = [
    ["method", ...view.keys.map(({ key }) => key), ...DATA.counts,
      ...metrics.flatMap((metric) => ["", "_se"].map((end) => metric + (reference ? "_difference" : "") + end)),
      "run_names", ...last.map(() => "reference")],
    ...lines.map(({ row, found, replicates, counts }) => [
      row.method, ...view.keys.map(({ key }) => row.settings[key]), ...Object.values(counts),
      ...found.flatMap(({ mean, error, lacking }) => (lacking ? ["?", "?"] : [mean, error])), names(replicates), ...last]),
  ];
  // Text that a spreadsheet would take for a formula gets a leading quote.
  const cell = (value) => (typeof value === "string"
    ? `"${value.replace(new RegExp(`^(?=${DATA.formula})`), "'").replaceAll('"', '""')}"` : Number.isFinite(value) ? value : "");
  save("runs-summary.csv", rows.map((row) => `${row.map(cell).join(",")}\r\n`).join(""), "text/csv");
}
