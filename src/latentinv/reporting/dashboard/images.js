// One observation across the ticked runs and their baselines, zoomed and panned together.
const KINDS = [
  { kind: "truth", title: "Truth", stops: GREY, sharing: ["truth", "mean"] },
  { kind: "measurement", title: "Measurement", stops: GREY, sharing: ["measurement"] },
  { kind: "mean", title: "Mean", stops: GREY, sharing: ["truth", "mean"] },
  { kind: "std", title: "Std", stops: HEAT, sharing: ["std", "error"] },
  { kind: "error", title: "Error", stops: HEAT, sharing: ["std", "error"] },
];
const MOST_ZOOM = 64;
// The rows in view, each with its title and its tiles.
let imageRows = [];

// The observation in view. For volumes also the axis, its number of planes and the plane.
function imageView(view) {
  const count = Math.max(0, ...view.ticked.map((run) => run.observations.length));
  const index = clamp(Math.round(numberInAddress("image", 0)), 0, Math.max(count - 1, 0));
  const means = view.ticked.flatMap((run) => run.observations[index]?.methods[0].pictures.mean ?? []);
  const volumes = means.filter((picture) => picture.projections);
  const axis = volumes.length && VOLUME_AXES.includes(address.get("axis")) ? address.get("axis") : "";
  const planes = axis ? Math.max(...volumes.map(({ shape }) => shape[1 + VOLUME_AXES.indexOf(axis)])) : 1;
  const plane = clamp(Math.round(numberInAddress("plane", planes >> 1)), 0, planes - 1);
  return { count, index, means, hasVolumes: volumes.length > 0, axis, planes, plane };
}

// The zoom, and the centre of the part in view as shares of the width and the height.
function lens(zoom = numberInAddress("zoom", 1), x = numberInAddress("x", 0.5), y = numberInAddress("y", 0.5)) {
  zoom = clamp(zoom, 1, MOST_ZOOM);
  const inside = (centre) => clamp(centre, 0.5 / zoom, 1 - 0.5 / zoom);
  return { zoom, x: inside(x), y: inside(y) };
}

// The ticked runs, and then each different result of a baseline once, beside its truth and measurement.
function methodsInView(view, index) {
  const rows = view.ticked.filter((run) => run.observations[index]).flatMap((run) => {
    const { image, methods } = run.observations[index], { truth, measurement } = methods[0].pictures;
    // Scales are shared among the results for one true image or, without one, for one size.
    const scene = truth ? image : String(methods[0].pictures.mean.shape);
    return methods.map(({ baseline, lines, pictures }) => ({
      baseline, scene, pictures: { truth, measurement, ...pictures }, title: baseline ?? runLabel(view, run),
      lines: baseline === null ? lines : [...lines, `as in run ${run.short}`],
    }));
  });
  const baselines = view.baselines ? rows.filter(({ baseline }) => baseline !== null) : [];
  const distinct = grouped(baselines, ({ baseline, pictures: { mean } }) => [baseline, mean.at, mean.range]).map(([first]) => first);
  return [...rows.filter(({ baseline }) => baseline === null), ...distinct];
}

// The runs set the scales, since a baseline that blows up would leave nothing else to see. Different
// operators' measurements have different units, so each shape of those has its own.
function scaleOf(rows, row, { kind, stops, sharing }) {
  const pictures = rows.filter(({ baseline, scene }) => baseline === null && scene === row.scene)
    .flatMap((own) => sharing.flatMap((name) => own.pictures[name] ?? []))
    .filter(({ shape }) => String(shape) === String(row.pictures[kind].shape));
  const ends = (pictures.length ? pictures : [row.pictures[kind]]).flatMap(({ range }) => range);
  return [stops === HEAT ? 0 : Math.min(...ends), Math.max(...ends)];
}

function tileOf(rows, row, kind, { axis, plane }) {
  const shown = flat(row.pictures[kind.kind], axis, plane), image = flat(row.pictures.mean, axis, plane);
  const scale = scaleOf(rows, row, kind), sources = painted(shown, scale, kind.stops);
  const isSignal = shown.shape[0] === 1, proportion = ({ shape }) => shape[1] / shape[0];
  // A measurement of other proportions, such as a sinogram, has no place that matches the image's.
  const moves = !isSignal && Math.abs(proportion(shown) / proportion(image) - 1) < 0.02;
  const aspect = isSignal ? 2 : sources.length * (moves ? proportion(shown) : clamp(proportion(shown), proportion(image), 2 * proportion(image)));
  const which = shown.channels === 3 && kind.stops !== GREY && !isSignal ? " (largest channel)" : "";
  const caption = `${kind.title}${which} ${scale.map((end) => Number(end.toPrecision(3))).join(" to ")}`;
  const canvas = element("canvas", { className: moves ? "moves" : "", style: `aspect-ratio: ${aspect}`, role: "img", ariaLabel: `${kind.title}, ${row.title}` });
  Object.assign(canvas.dataset, { kind: kind.kind, panels: sources.length });
  return { canvas, sources, moves, aspect, caption, stops: kind.stops };
}

function drawImages(view) {
  const shown = imageView(view), rows = methodsInView(view, shown.index);
  const kinds = KINDS.filter(({ kind }) => rows.some(({ pictures }) => pictures[kind]));
  imageRows = rows.map((row) => ({
    ...row, tiles: kinds.flatMap((kind, column) => (row.pictures[kind.kind] ? { column, ...tileOf(rows, row, kind, shown) } : [])),
  }));
  const widest = clamp(3 * Math.max(...shown.means.map(({ shape }) => shape.at(-1))), 160, 400);
  const figure = ({ canvas, column, caption, stops }) => element("figure", { style: `grid-column: ${column + 1}` },
    canvas, element("div", { className: "ramp", style: `background: ${ramp(stops)}` }), element("figcaption", {}, caption));
  byId("images").replaceChildren(...imageRows.flatMap(({ title, lines, tiles }) => [
    element("h3", {}, title, element("small", {}, lines.join(", "))),
    element("div", { className: "tiles", style: `--columns: ${kinds.length}; --widest: ${widest}px` }, ...tiles.map(figure)),
  ]), rows.length ? "" : "Tick a finished run to see its images.");

  setOptions("image", Array.from({ length: shown.count }, (_, index) => [index, index]), shown.index);
  byId("volume-axis").hidden = !shown.hasVolumes;
  byId("volume-plane").hidden = !shown.axis;
  byId("axis").value = shown.axis;
  Object.assign(byId("plane"), { max: shown.planes - 1, value: shown.plane });
  byId("plane-number").value = `${shown.plane} of 0 to ${shown.planes - 1}`;
  const stride = Math.round(Math.max(1, ...shown.means.map(({ shape, stored: size }) => shape.at(-1) / size.at(-1))));
  byId("coarse").textContent = stride > 1
    ? `To stay small, this page holds one in ${stride} rows and columns of these images. latentinv-compare gives them whole with a narrower --filter or more --megabytes.` : "";
}

// Copies the part in view of each picture into its tile, at the screen's resolution.
function drawZoom() {
  const { zoom, x, y } = lens(), tiles = imageRows.flatMap((row) => row.tiles);
  byId("images").classList.toggle("zoomed", zoom > 1);
  byId("zoom-reset").textContent = `${Number(zoom.toPrecision(2))}×`;
  const widths = tiles.map(({ canvas }) => Math.round(canvas.clientWidth * devicePixelRatio));
  tiles.forEach(({ canvas, sources, moves, aspect }, at) => {
    Object.assign(canvas, { width: widths[at], height: Math.max(Math.round(widths[at] / aspect), 1) });
    const pen = canvas.getContext("2d"), panel = canvas.width / sources.length;
    const [left, top, share] = moves ? [x - 0.5 / zoom, y - 0.5 / zoom, 1 / zoom] : [0, 0, 1];
    sources.forEach((source, channel) => {
      // Enlarged pixels stay square, and reduced ones are averaged.
      Object.assign(pen, { imageSmoothingEnabled: share * source.width > panel, imageSmoothingQuality: "high" });
      pen.drawImage(source, left * source.width, top * source.height, share * source.width, share * source.height, channel * panel, 0, panel, canvas.height);
    });
  });
}

// Zooms by `factor` about a point of the tile, and pans. Both are shares of the tile from its centre.
function moveLens({ factor = 1, about = [0, 0], pan = [0, 0] }, gesture) {
  const old = lens(), zoom = lens(old.zoom * factor).zoom;
  const [x, y] = [old.x, old.y].map((centre, at) => centre + about[at] / old.zoom + (pan[at] - about[at]) / zoom);
  const entries = Object.entries(lens(zoom, x, y)).map(([key, value]) => [key, zoom > 1 ? Number(value.toFixed(5)) : null]);
  change(Object.fromEntries(entries), gesture);
}

function pointInTile({ target, clientX, clientY }) {
  const { left, top, width, height } = target.getBoundingClientRect();
  return [(((clientX - left) * target.dataset.panels) / width % 1) - 0.5, (clientY - top) / height - 0.5];
}

function dragImages(start) {
  const tile = start.target;
  let last = start;
  tile.setPointerCapture(start.pointerId);
  tile.onpointermove = (event) => {
    const pan = [((last.clientX - event.clientX) * tile.dataset.panels) / tile.clientWidth, (last.clientY - event.clientY) / tile.clientHeight];
    last = event;
    moveLens({ pan }, "drag");
  };
  tile.onlostpointercapture = () => {
    tile.onpointermove = null;
    endGesture();
  };
}

function keyInImages(event) {
  const { axis, plane, planes, hasVolumes } = imageView(currentView());
  const factor = { "+": 2, "=": 2, "-": 0.5, 0: 1 / MOST_ZOOM }[event.key];
  const pan = { ArrowLeft: [-0.2, 0], ArrowRight: [0.2, 0], ArrowUp: [0, -0.2], ArrowDown: [0, 0.2] }[event.key];
  const step = { PageUp: -1, PageDown: 1 }[event.key];
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (factor) moveLens({ factor });
  else if (pan && lens().zoom > 1) moveLens({ pan }, "keys");
  else if (step && hasVolumes) change(axis ? { plane: clamp(plane + step, 0, planes - 1) } : { axis: VOLUME_AXES[0] }, "plane");
  else return;
  event.preventDefault();
}

function listenToImages() {
  const images = byId("images"), onTile = (action) => (event) => { if (event.target.matches("canvas.moves")) action(event); };
  images.onpointerdown = onTile(dragImages);
  images.ondblclick = onTile((event) => moveLens({ factor: 2, about: pointInTile(event) }));
  images.onkeydown = keyInImages;
  // The wheel alone scrolls the page. A pinch on a touchpad arrives as the wheel with Ctrl.
  images.addEventListener("wheel", onTile((event) => {
    if (!event.ctrlKey && !event.metaKey) return;
    event.preventDefault();
    moveLens({ factor: 2 ** clamp(-event.deltaY / 100, -0.5, 0.5), about: pointInTile(event) }, "wheel");
  }), { passive: false });
  for (const [id, factor] of [["zoom-in", 2], ["zoom-out", 0.5], ["zoom-reset", 1 / MOST_ZOOM]]) byId(id).onclick = () => moveLens({ factor });
  byId("image").onchange = ({ target }) => change({ image: target.value });
  byId("axis").onchange = ({ target }) => change({ axis: target.value || null, plane: null });
  byId("plane").oninput = ({ target }) => change({ plane: target.value }, "plane");
  byId("plane").onpointerup = byId("plane").onblur = endGesture;
}

// The tiles as they are in view, with their titles and scales.
function saveImages() {
  const side = 360, gap = 6, text = 22, heights = imageRows.map(({ tiles }) => Math.max(...tiles.map(({ aspect }) => side / aspect)) + 2 * text + gap);
  const columns = Math.max(0, ...imageRows.flatMap(({ tiles }) => tiles.map(({ column }) => column))) + 1;
  const sheet = element("canvas", { width: columns * (side + gap) + gap, height: heights.reduce((a, b) => a + b, gap) }), pen = sheet.getContext("2d");
  Object.assign(pen, { fillStyle: "white" }).fillRect(0, 0, sheet.width, sheet.height);
  Object.assign(pen, { fillStyle: "black", font: "15px system-ui, sans-serif" });
  let top = 0;
  imageRows.forEach(({ title, lines, tiles }, at) => {
    pen.fillText([title, ...lines].join(", "), gap, top + text - 4, sheet.width - 2 * gap);
    for (const { canvas, column, aspect, caption } of tiles) {
      const left = gap + column * (side + gap);
      pen.drawImage(canvas, left, top + text, side, side / aspect);
      pen.fillText(caption, left, top + 2 * text + side / aspect - 4);
    }
    top += heights[at];
  });
  sheet.toBlob((picture) => save("images.png", picture, "image/png"));
}
