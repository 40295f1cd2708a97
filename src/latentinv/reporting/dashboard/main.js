// Drawing the view that the address holds, and what each control changes in the address.
function setOptions(id, options, chosen) {
  byId(id).replaceChildren(...options.map(([value, text]) => element("option", { value }, text)));
  Object.assign(byId(id), { value: chosen, disabled: !options.length });
}

function drawControls(view) {
  const applied = FILTER.applied ? ` that match ${FILTER.applied}` : "";
  byId("count").textContent = `${view.runs.length} of ${DATA.runs.length}${applied}`;
  byId("message").textContent = view.message.replace(/^./, (first) => first.toUpperCase()) + (view.message && ".");
  if (byId("filter").value !== view.filter) byId("filter").value = view.filter;
  byId("filter").ariaInvalid = String(Boolean(view.message));
  const nameOf = (row) => runsOf(view, row.replicates)[0].name;
  setOptions("metric", DATA.means.metrics.map((metric) => [metric, titled(metric)]), view.metric);
  setOptions("against", view.keys.map(({ key }) => [key, key]), view.against?.key);
  setOptions("reference", view.rows.filter((row) => row.ours).map((row) => [nameOf(row), rowLabel(view, row)]), view.reference && nameOf(view.reference));
  byId("baselines").checked = view.baselines;
  byId("differences").checked = view.differences;
}

// Each part of the page, with the keys of the address that it follows.
const POOLED = ["filter", "metric", "against", "reference", "baselines", "differences"];
const IMAGES = ["filter", "ticked", "baselines", "image", "axis", "plane"];
const PARTS = [
  [drawControls, POOLED],
  [drawTable, ["filter", "sort"]],
  [drawTicks, ["filter", "sort", "ticked"]],
  [drawSummary, POOLED],
  [drawSweep, ["filter", "metric", "against", "baselines", "sweep.x", "sweep.y"]],
  [drawPaired, ["filter", "metric", "reference", "baselines", "paired.x"]],
  [drawCalibration, ["filter", "ticked", "calibration.x", "calibration.y"]],
  [drawTime, ["filter", "metric", "against", "baselines", "time.x", "time.y"]],
  [drawImages, IMAGES],
  [drawZoom, [...IMAGES, "zoom", "x", "y"]],
  [drawDetails, ["run"]],
];
const drawnFor = new Map();

function render() {
  const view = currentView();
  for (const [draw, keys] of PARTS) {
    const state = JSON.stringify([innerWidth, ...keys.map((key) => address.getAll(key))]);
    if (drawnFor.get(draw) !== state) draw(view);
    drawnFor.set(draw, state);
  }
}

const filterBox = byId("filter");
filterBox.oninput = ({ data }) => change({ filter: filterBox.value || null, ...NO_PLOT_ZOOM }, data?.length > 1 ? null : "typing");
filterBox.onchange = endGesture;
for (const id of ["metric", "against", "reference"]) byId(id).onchange = () => change({ [id]: byId(id).value, ...NO_PLOT_ZOOM });
for (const id of ["baselines", "differences"]) byId(id).onchange = () => change({ [id]: Number(byId(id).checked) });
for (const id of PLOTS) byId(`save-${id}`).onclick = () => savePlot(id);
byId("save-runs").onclick = () => saveRuns(currentView());
byId("save-summary").onclick = () => saveSummary(currentView());
byId("save-images").onclick = saveImages;
byId("runs").onkeydown = moveInTable;
// Escape closes the run, and the browser reports that a moment later.
byId("details").oncancel = () => change({ run: null });
byId("details").onclose = ({ target }) => { if (!target.open) change({ run: null }); };
addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target === filterBox) return;
  event.preventDefault();
  filterBox.focus();
});
addEventListener("popstate", followAddress);
addEventListener("resize", render);
listenToImages();
render();
