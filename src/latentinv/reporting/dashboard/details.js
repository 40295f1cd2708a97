// One run, opened from its row.
function storedFigure({ name, at, link }) {
  const picture = element("img", { alt: name, src: at === null ? link : `data:image/png;base64,${DATA.store[at]}` });
  picture.onerror = () => picture.replaceWith(element("p", { className: "notice" }, "This figure is only in the run's folder, which is not beside this page."));
  return element("figure", {}, element("figcaption", {}, name), picture);
}

function drawDetails({ open: run }) {
  const dialog = byId("details");
  if (!run) {
    dialog.close();
    dialog.replaceChildren();
    return;
  }
  const { folder, link, problems, warnings, notes, config, record, figures, wandb } = run.details;
  const part = (title, text) => (text ? [element("h3", {}, title), copyable(text, title.toLowerCase())] : []);
  const anchor = (href, text) => element("a", { href, target: "_blank", rel: "noreferrer" }, text);
  const closer = element("button", { className: "save", autofocus: true, onclick: () => change({ run: null }) }, "Close");
  dialog.replaceChildren(
    element("div", { className: "bar" }, element("h2", { id: "details-title" }, `Run ${run.name} `, ...badges(run)), closer),
    ...part(run.status === "finished" ? "Files" : "Error", problems.join("\n")),
    ...part("Warnings", warnings.join("\n")),
    ...part("Notes", notes.join("\n")),
    element("h3", {}, anchor(link, "Folder")), copyable(folder, "folder"),
    element("h3", {}, "W&B"), element("p", {}, wandb.address ? anchor(wandb.address, wandb.text) : wandb.text),
    ...part("Config", config),
    ...part("Machine and versions", record),
    ...(figures.length ? [element("h3", {}, "Figures"), ...figures.map(storedFigure)] : []));
  if (!dialog.open) dialog.showModal();
  dialog.scrollTop = 0;
}
