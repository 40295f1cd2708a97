// The table: filtering, sorting and choosing runs.
const marks = (run) => (run.flags.length ? run.flags : [run.status]);
const DIGITS = { psnr: 2, ssim: 3, coverage: 3, rhat_max: 3, ess_min: 0, log_evidence: 1, "timings.inference": 1 };
const COLUMNS = [
  { title: "Run", value: (run) => run.name },
  { title: "Status", value: (run) => marks(run).join(" "), badges: true },
  ...DATA.keys.map((key) => ({ title: key, value: (run) => run.settings[key] })),
  ...DATA.metrics.filter((key) => key in DATA.headline).map(
    (key) => ({ title: DATA.headline[key], value: (run) => run.metrics[key], metric: key })),
];

function matches(run, term) {
  if (/^-./.test(term)) return !matches(run, term.slice(1));
  const [, name, sign, wanted] = term.match(/^([\w.]+)([=<>])(.+)$/) ?? [];
  // Legends give only the end of a setting's name.
  const exact = DATA.keys.includes(name) || DATA.metrics.includes(name);
  const key = exact ? name : DATA.keys.find((own) => own.endsWith(`.${name}`));
  if (DATA.keys.includes(key) || DATA.metrics.includes(key)) {
    const value = run.settings[key] ?? run.metrics[key];
    if (sign === "=") return wanted.split(",").some((one) => one === String(run.settings[key]) || Number(one) === value);
    return sign === "<" ? value < Number(wanted) : value > Number(wanted);
  }
  const words = [run.name, ...marks(run), ...Object.values(run.settings)];
  return words.join(" ").toLowerCase().includes(term.toLowerCase());
}

function sorted(runs, { column, rising }) {
  if (!column) return runs;
  const lacks = (run) => column.value(run) === undefined;
  return [...runs].sort(
    (a, b) => lacks(a) - lacks(b) || (rising ? 1 : -1) * order(column.value(a), column.value(b)));
}

function cell(run, column) {
  const value = column.value(run);
  if (column.badges) {
    const badges = marks(run).map((mark) => element("span", { className: `badge ${mark}` }, mark));
    return element("td", { title: run.note }, ...badges);
  }
  if (!column.metric) return element("td", { title: text(value) }, text(value));
  const digits = DIGITS[column.metric];
  return element("td", { className: "number" }, digits !== undefined && value !== undefined ? value.toFixed(digits) : shown(value));
}

function drawTable(runs, state, onSort, onChoose) {
  const headings = COLUMNS.map((column) => {
    const heading = element("th", { className: column.metric ? "number" : "", onclick: () => onSort(column) }, column.title);
    if (column === state.column) heading.setAttribute("aria-sort", state.rising ? "ascending" : "descending");
    return heading;
  });
  const rows = sorted(runs, state).map((run) => {
    const checked = state.chosen.has(run);
    const box = element("input", { type: "checkbox", checked, disabled: run.status !== "finished", ariaLabel: run.name });
    const row = element("tr", { className: checked ? "chosen" : "" },
      element("td", {}, box), ...COLUMNS.map((column) => cell(run, column)));
    box.onchange = () => {
      row.classList.toggle("chosen", box.checked);
      onChoose(run, box.checked);
    };
    return row;
  });
  byId("runs").replaceChildren(
    element("thead", {}, element("tr", {}, element("th"), ...headings)), element("tbody", {}, ...rows));
}
