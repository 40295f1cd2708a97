// The page's state, and what each control redraws.
const finished = DATA.runs.filter((run) => run.status === "finished");
const state = { column: null, rising: true, chosen: new Set(finished.slice(0, 3)), visible: DATA.runs };

function options(id, labels, values = labels) {
  byId(id).replaceChildren(...labels.map((name, index) => element("option", { value: values[index] }, name)));
}

function table() {
  drawTable(state.visible, state, (column) => {
    state.rising = column === state.column ? !state.rising : !column.metric;
    state.column = column;
    table();
  }, (run, ticked) => {
    ticked ? state.chosen.add(run) : state.chosen.delete(run);
    chosen();
  });
}

function plots() {
  const runs = state.visible.filter((run) => run.status === "finished"), metric = byId("metric").value;
  drawSweep(runs, metric, byId("key").value);
  drawPaired(runs, metric, finished[byId("reference").value]);
  drawTime(runs, metric, byId("key").value);
}

function chosen() {
  const runs = finished.filter((run) => state.chosen.has(run));
  drawCalibration(runs);
  drawImages(runs, Number(byId("image").value), byId("baselines").checked);
}

function filter() {
  const terms = byId("filter").value.split(/\s+/).filter(Boolean);
  state.visible = DATA.runs.filter((run) => terms.every((term) => matches(run, term)));
  byId("count").textContent = `${state.visible.length} of ${DATA.runs.length}`;
  table();
  plots();
}

options("metric", DATA.metrics.map(titled), DATA.metrics);
// The setting with the most values comes first.
const values = (key) => (key === "seed" ? 0 : new Set(DATA.runs.map((run) => run.settings[key])).size);
options("key", [...[...DATA.keys].sort((a, b) => values(b) - values(a)), "run"]);
options("reference", finished.map(label), finished.map((_, index) => index));
options("image", Array.from({ length: Math.max(0, ...finished.map((run) => run.images.length)) }, (_, index) => String(index)));
byId("filter").oninput = filter;
for (const id of ["metric", "key", "reference"]) byId(id).onchange = plots;
for (const id of ["image", "baselines"]) byId(id).onchange = chosen;
filter();
chosen();
