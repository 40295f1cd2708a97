// The view: everything that a reader can choose. It lives in the address, after the #. Controls only
// change the address, and `render` sets them and all plots from it.
const TICKED_AT_FIRST = 3;
// Browsers limit how often a page may write its address, so a drag is written when it rests.
const REST_MILLISECONDS = 150;
let address = new URLSearchParams(location.hash.slice(1));
let gestureUnderWay = null, pendingWrite = null;

// Sets keys of the address; null removes one. Steps of one `gesture`, such as the letters of a word
// or the moves of a drag, make one entry in the browser's history.
function change(values, gesture = null) {
  const next = new URLSearchParams(address);
  for (const [key, value] of Object.entries(values)) {
    next.delete(key);
    for (const own of [value ?? []].flat()) next.append(key, own);
  }
  if (String(next) === String(address)) return;
  if (gesture && gesture === gestureUnderWay) {
    address = next;
    clearTimeout(pendingWrite);
    pendingWrite = setTimeout(writeAddress, REST_MILLISECONDS);
  } else {
    endGesture();
    address = next;
    history.pushState(null, "", `#${address}`);
  }
  gestureUnderWay = gesture;
  render();
}

function writeAddress() {
  pendingWrite = null;
  history.replaceState(null, "", `#${address}`);
}

function endGesture() {
  clearTimeout(pendingWrite);
  if (pendingWrite) writeAddress();
  gestureUnderWay = null;
}

function followAddress() {
  clearTimeout(pendingWrite);
  gestureUnderWay = pendingWrite = null;
  address = new URLSearchParams(location.hash.slice(1));
  render();
}

function numberInAddress(key, usual) {
  const value = parseFloat(address.get(key));
  return Number.isFinite(value) ? value : usual;
}

// What the address asks for. Where that does not exist, or the filter hides it, a default stands in.
function currentView() {
  const view = { filter: address.get("filter") ?? "", sort: address.get("sort") ?? "", runs: [], message: "" };
  try {
    view.runs = matching(view.filter);
    if (!view.runs.length) view.message = "no run matches the filter";
  } catch (error) {
    if (!(error instanceof Refusal)) throw error;
    view.message = error.message;
  }
  const shown = new Set(view.runs.map((run) => run.place));
  // The first run of a replicate that the filter keeps, if there is one.
  view.runOf = (replicate) => DATA.runs[replicate.runs.find((place) => shown.has(place))];
  view.rows = DATA.rows.filter((row) => row.replicates.some(view.runOf));
  view.keys = DATA.keys.filter(({ key }) => new Set(view.rows.flatMap((row) => row.settings[key] ?? [])).size > 1);
  view.naming = naming(view.rows, view.keys);
  view.baselines = address.get("baselines") !== "0";
  view.differences = (address.get("differences") ?? (DATA.defaults.reference === null ? "0" : "1")) === "1";
  view.open = DATA.runs.find((run) => run.name === address.get("run"));

  const first = (items, nameOf, ...names) => names.map((name) => items.find((item) => nameOf(item).includes(name))).find(Boolean) ?? items[0];
  const namesOf = (row) => row.replicates.flatMap((replicate) => replicate.runs.map((place) => DATA.runs[place].name));
  view.metric = first(DATA.means.metrics, (metric) => [metric], address.get("metric"), DATA.defaults.metrics[0]);
  view.against = first(view.keys, ({ key }) => [key], address.get("against"), DATA.defaults.against);
  const lacksScores = (row) => Number.isNaN(estimateOf(view, row, DATA.defaults.metrics[0]).mean);
  const ours = view.rows.filter((row) => row.ours).sort((a, b) => lacksScores(a) - lacksScores(b));
  view.reference = first(ours, namesOf, address.get("reference"), DATA.defaults.reference);

  const finished = view.runs.filter((run) => run.status === "finished"), wanted = address.getAll("ticked");
  view.ticked = finished.filter((run) => wanted.includes(run.name));
  // An empty name says that the reader has unticked every run.
  if (!view.ticked.length && !wanted.includes("")) view.ticked = finished.slice(0, TICKED_AT_FIRST);
  return view;
}
