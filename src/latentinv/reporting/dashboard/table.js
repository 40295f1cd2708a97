// The table of runs: sorting, ticking and opening them.
const marksOf = (run) => (run.flags.length ? run.flags : [run.status]);
const badges = (run) => marksOf(run).map((mark) => element("span", { className: `badge ${mark}` }, mark));
const COLUMNS = [
  { key: "run", title: "Run", value: (run) => run.name },
  { key: "status", title: "Status", value: (run) => marksOf(run).join(" ") },
  ...DATA.table.columns.map((column, place) => (
    { ...column, numeric: place >= DATA.table.settings, value: (run) => FILTER.fields[column.key][run.place][0] })),
];

// `sort` is a column's key, after a minus for falling order. Runs without a value come last.
function sorted(runs, sort) {
  const column = COLUMNS.find(({ key }) => key === sort.replace(/^-/, ""));
  if (!column) return runs;
  const order = (a, b) => (isNumber(a) && isNumber(b) ? a - b : String(a).localeCompare(String(b), "en", { numeric: true }));
  const lacks = (run) => column.value(run) === undefined, direction = sort.startsWith("-") ? -1 : 1;
  return runs.toSorted((a, b) => lacks(a) - lacks(b) || direction * order(column.value(a), column.value(b)));
}

function heading({ key, title, numeric }, sort) {
  const [first, second] = numeric ? [`-${key}`, key] : [key, `-${key}`];
  const button = element("button", { id: `sort-${key}`, title: key, onclick: () => change({ sort: sort === first ? second : first }) }, title);
  const cell = element("th", { scope: "col", className: numeric ? "number" : "" }, button);
  if ([first, second].includes(sort)) cell.ariaSort = sort === key ? "ascending" : "descending";
  return cell;
}

function tableRow(run) {
  const box = element("input", { id: `tick-${run.place}`, type: "checkbox", disabled: run.status !== "finished", ariaLabel: run.name });
  box.onchange = () => {
    const others = currentView().ticked.filter((own) => own !== run);
    const names = [...others, ...(box.checked ? [run] : [])].map((own) => own.name);
    change({ ticked: names.length ? names : "" });
  };
  const opener = element("button", { id: `open-${run.place}`, title: run.name, ariaLabel: `Open ${run.name}` }, run.short);
  const remarks = run.details.problems.length + run.details.warnings.length;
  const status = element("td", {}, ...badges(run));
  if (remarks && run.status === "finished" && !run.flags.length) {
    status.append(element("span", { className: "badge remarks" }, `${remarks} ${remarks > 1 ? "warnings" : "warning"}`));
  }
  const cells = run.cells.map((text, place) => (
    place < DATA.table.settings ? element("td", { title: text }, run.shortCells[place]) : element("td", { className: "number" }, text)));
  const row = element("tr", {}, element("th", { scope: "row" }, element("span", { className: "name" }, box, opener)), status, ...cells);
  // A drag that selects some of the row's text also ends in a click.
  row.onclick = ({ target }) => {
    if (target === opener || (target !== box && getSelection().isCollapsed)) change({ run: run.name });
  };
  return row;
}

function drawTable(view) {
  const focused = document.activeElement.id;
  byId("runs").replaceChildren(
    element("thead", {}, element("tr", {}, ...COLUMNS.map((column) => heading(column, view.sort)))),
    element("tbody", {}, ...sorted(view.runs, view.sort).map(tableRow)));
  if (focused) byId(focused)?.focus({ preventScroll: true });
}

function drawTicks(view) {
  for (const run of view.runs) {
    const box = byId(`tick-${run.place}`);
    box.checked = view.ticked.includes(run);
    box.closest("tr").classList.toggle("ticked", box.checked);
  }
}

// The arrow keys lead up and down the rows.
function moveInTable(event) {
  const step = { ArrowDown: "nextElementSibling", ArrowUp: "previousElementSibling" }[event.key];
  const row = step && event.target.closest("tbody tr")?.[step];
  if (!row) return;
  event.preventDefault();
  (row.querySelector(`${event.target.tagName}:enabled`) ?? row.querySelector("button")).focus();
}

function saveRuns(view) {
  save("runs.csv", DATA.table.csv + sorted(view.runs, view.sort).map((run) => run.csv).join(""), "text/csv");
}
