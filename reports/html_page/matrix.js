// The grid of models and properties. A row is built when it first comes near the viewport.

const rows = index.models.map((model, number) => {
  const row = h("div.row", { role: "row" });
  row.number = number;
  return row;
});

const nearViewport = new IntersectionObserver(
  (entries) => entries.forEach((entry) => entry.isIntersecting && filled(entry.target)),
  { root: byId("scroller"), rootMargin: "1000px" },
);

function filled(row) {
  if (row.firstChild) return row;
  nearViewport.unobserve(row);
  const model = index.models[row.number];
  const cells = model.cells.map((verdict, column) => {
    const [mark, words] = index.verdicts[verdict] ?? ["", "not run"];
    const label = `${index.properties[column]}: ${words}`;
    const hasNotes = verdict === "holds" && model.findings.some((finding) => finding[0] === column);
    const attributes = { role: "gridcell", tabindex: -1, "aria-label": label, title: label + (hasNotes ? ", with notes" : "") };
    return h(`div.mark.${verdict || "absent"}${hasNotes ? ".noted" : ""}`, attributes, mark);
  });
  const share = model.coverage;
  row.append(
    h("div.name", { role: "rowheader", tabindex: -1, title: model.name }, model.name),
    ...cells,
    h("div.share", { role: "gridcell" }, share !== null && `${Math.floor(100 * share)}%`),
  );
  return row;
}

const headerRow = h(
  "div.row.head",
  { role: "row" },
  h("div.name", { role: "columnheader" }, "Model"),
  index.properties.map((name) => h("div.label", { role: "columnheader" }, h("span", null, name))),
  h("div.label.last", { role: "columnheader" }, h("span", null, "coverage")),
);

/** The element for a model's name (column -1) or one of its cells. */
const cellAt = (number, column) => filled(rows[number]).children[column + 1];

function placeOf(element) {
  const row = element.closest(".row:not(.head)");
  const column = row ? [...row.children].indexOf(element) - 1 : -2;
  return column < -1 || column >= index.properties.length ? null : [row.number, column];
}

function showRows(numbers, property) {
  [...headerRow.children].forEach((label, at) => label.classList.toggle("chosen", property >= 0 && at === property + 1));
  byId("matrix").replaceChildren(headerRow, ...numbers.map((number) => rows[number]));
  numbers.slice(0, 40).forEach((number) => filled(rows[number]));
}

byId("matrix").style.setProperty("--columns", index.properties.length || 1);
byId("matrix").style.setProperty("--longest", Math.max(0, ...index.models.map((model) => model.name.length)));
rows.forEach((row) => nearViewport.observe(row));
