"use strict";

// Building elements.

const byId = (id) => document.getElementById(id);
const index = JSON.parse(byId("index").textContent);

/** Builds an element from "tag.class.class". Strings become text nodes, so content is never parsed as markup. */
function h(selector, attributes, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  if (classes.length) element.className = classes.join(" ");
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (value !== false) element.setAttribute(name, value);
  }
  element.append(...children.flat(Infinity).filter(Boolean));
  return element;
}

const plural = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

function meter(share) {
  return h("span.meter", { "aria-hidden": true }, h("span", { style: `width:${100 * share}%` }));
}

function copyButton(label, text) {
  const button = h("button.copy", { type: "button", "aria-live": "polite" }, label);
  button.addEventListener("click", async () => {
    button.textContent = (await copy(text)) ? "Copied" : "Could not copy";
    button.focus();
    setTimeout(() => (button.textContent = label), 1500);
  });
  return button;
}

async function copy(text) {
  try {
    await navigator.clipboard.writeText(text);
    return true;
  } catch {
    // CI servers often serve artifacts over plain HTTP, where there is no clipboard API.
    const area = document.body.appendChild(h("textarea", null, text));
    area.select();
    const copied = document.execCommand("copy");
    area.remove();
    return copied;
  }
}

// The detail pane: one model, or one of its cells.

const CONTROL_TOKEN = /^(<(?!0x)[^]+>|\[[^]+\])$/;
const OPEN_FINDINGS = 8;

/** `column` is a property's number, or -1 for the whole model. `linked` is the id of a finding to show whatever the filter. */
function detailOf(number, column, linked, filter) {
  const model = index.models[number];
  const view = JSON.parse(byId(`model-${number}`).textContent);
  const isWhole = column < 0;
  const inScope = view.findings.filter((it) => isWhole || it.column === column);
  const passes = (it) => filter.passes(model, it.column, it.level, `${it.id} ${it.summary}`.toLowerCase());
  // Picking a cell asks for everything in it.
  const passing = inScope.filter((it) => !isWhole || it.id === linked || passes(it));
  const hidden = inScope.length - passing.length;
  const shown = passing.filter((it) => !it.isEcho || it.id === linked || !passing.some((first) => first.id === it.sameAs));
  const usual = shown.filter((it) => isWhole && it.usual && it.level !== "error" && it.id !== linked);
  const opens = (it, at) => (linked ? it.id === linked : at < OPEN_FINDINGS && (!isWhole || it.level === "error" || !view.verdicts));
  const card = (it, open) => findingCard(it, open, addressOf({ model: number, column: it.column, finding: it.id }), it.id === linked);
  const property = index.properties[column];
  return [
    h("h2", null, isWhole ? model.name : h("a", { href: addressOf({ model: number }) }, model.name), property && h("span.crumb", null, property)),
    linked && !shown.some((it) => it.id === linked) && notice("unchecked", `${model.name} has no finding ${linked} in this report.`, "not found"),
    index.definitions[column] && h("p.definition", null, index.definitions[column]),
    isWhole && view.verdicts && !view.error && verdictsCard(number, view),
    view.error ? notice(view.skipped ? "skipped" : "unchecked", view.error) : cellNotices(model, view, column),
    view.changes.map(([kind, text, example]) => [notice(kind, text), example && findingCard(example, true)]),
    shown.filter((it) => !usual.includes(it)).map((it, at) => card(it, opens(it, at))),
    usual.length &&
      h("details.card.usual", null, h("summary", null, `${plural(usual.length, "finding")} that nearly every model has`), h("div.stack", null, usual.map((it) => card(it, false)))),
    isWhole && !view.error && !inScope.length && h("p.quiet", null, "No findings."),
    hidden && h("p.quiet", null, `The filters hide ${plural(hidden, "finding")}.`),
    isWhole && view.sheet.length && h("details.card.sheet", { open: true }, h("summary", null, "What the template does with what clients send"), sheetFields(view.sheet)),
    view.coverage?.total && coverageCard(view.coverage),
    view.facts.length && h("details.card", null, h("summary", null, "About this model"), fields(view.facts)),
  ];
}

function notice(kind, text, words = kind) {
  return h("p.notice", null, h(`span.badge.${kind}`, null, words), text);
}

function cellNotices(model, view, column) {
  return view.cells.map((cell, at) => {
    if (!cell || !(at === column || (column < 0 && cell[1]))) return null;
    const [cases, reason] = cell;
    const state = model.cells[at];
    const parts = [cases && `checked on ${plural(cases, "case")}`, reason].filter(Boolean).join("; ");
    return notice(state, column < 0 ? `${index.properties[at]}: ${reason}` : parts, index.marks[state][1]);
  });
}

function fields(pairs) {
  const present = pairs.filter(([, content]) => content);
  return h("dl", null, present.map(([name, content]) => [h("dt", null, name), h("dd", null, content)]));
}

/** A word of the glossary, which explains itself under the pointer. */
function term(word, label = word) {
  return h("abbr", { title: index.glossary[word] }, label);
}

function verdictsCard(model, { verdicts, notChecked }) {
  const reason = ([cause, remedy, finding]) =>
    h("li", null, finding ? h("a", { href: addressOf({ model, finding }) }, cause) : cause, remedy && h("small", null, ` → ${remedy}`));
  const rows = verdicts.map(([use, answer, reasons]) => [
    [term(use), h(`span.badge.${answer}`, { title: index.glossary[answer] }, answer)],
    h("ul", null, reasons.length ? reasons.map(reason) : h("li.quiet", null, "Nothing was found against it.")),
  ]);
  const gaps = notChecked.length && h("ul.quiet", null, notChecked.map((gap) => h("li", null, gap)));
  return h("div.card.verdicts", null, fields([...rows, ["Not checked", gaps]]));
}

function sheetFields(sheet) {
  return fields(sheet.map(([subject, handling, detail]) => [subject, [handling && h(`span.badge.${handling}`, null, handling), detail]]));
}

function findingCard(finding, open, address, isLinked) {
  const title = h(
    "summary",
    null,
    h(`span.badge.${finding.level}`, { title: index.glossary[finding.severity] }, finding.known ? `known ${finding.severity}` : finding.severity),
    h("span.title", null, finding.summary, h("small", null, finding.label, " · ", term(finding.tier, `${finding.tier} input`))),
  );
  const body = fields([
    [term("known", "Known"), finding.known],
    ["Cause", finding.sameAs ? `the same as ${finding.sameAs}` : finding.echoes],
    [term("excuse", "Excuse"), finding.excuses?.map((excuse) => h("p", null, excuse))],
    ["Rows", finding.rows && affectedRows(...finding.rows)],
    [term("case", "Case"), finding.case && conversation(finding.case)],
    [term("twin", "Twin"), finding.twin && conversation(finding.twin)],
    ["Tokens", finding.strips && tokens(finding)],
    ["Detail", finding.details?.map((detail) => h("p.verbatim", null, detail))],
    ["Blame", finding.blame.map(([remark, source]) => h("div", null, remark, source && sourceLine(...source)))],
    ["Input", [h("b", null, finding.tier), ": ", index.glossary[finding.tier]]],
    ["Hurts", finding.hurts],
    ["Fix", finding.remedy],
    ["Workaround", finding.workaround],
    ["Rerun", (finding.script || finding.command) && rerun(finding)],
    ["Share", address && h("a.permalink", { href: address }, "Link to this finding")],
  ]);
  return h(`details.card.finding.${finding.level}${isLinked ? ".linked" : ""}`, { open }, title, body);
}

function affectedRows(count, numbers) {
  return [count, h("p.verbatim.numbers", { tabindex: 0 }, numbers)];
}

function conversation(rows) {
  return h("div.rows", null, rows.map(([role, text]) => [h("span.role", null, role), h("code", null, text)]));
}

function tokens({ strips, difference }) {
  const rows = strips.map((strip) => [h("span.role", null, strip.label), chips(strip)]);
  const marked = strips[0].marked !== null;
  const key = [
    difference && h("span", null, marked && h("span.tf-chip.tf-wrong", null, " "), difference),
    strips.some((strip) => strip.mask) && [
      h("span", null, h("span.tf-chip.tf-trained", null, " "), "mask 1"),
      h("span", null, h("span.tf-chip.tf-untrained", null, " "), "mask 0"),
    ],
  ];
  return [h("div.rows.strips", null, rows), h("p.key", null, key)];
}

function chips({ ids, tokens, mask, marked, before, after }) {
  const items = tokens.map((token, at) => {
    const classes = [
      ids[at] !== null && CONTROL_TOKEN.test(token) && "tf-control",
      mask && (mask[at] ? "tf-trained" : "tf-untrained"),
      at === marked && "tf-wrong",
    ].filter(Boolean);
    const title = (ids[at] === null ? "a token for each byte" : `id ${ids[at]}`) + (mask ? `, mask ${mask[at]}` : "");
    return h(["span", "tf-chip", ...classes].join("."), { title }, token);
  });
  const more = (count) => count && h("span.more", { title: plural(count, "more token") }, "…");
  const ended = marked === tokens.length && !after && h("span.tf-chip.tf-untrained.tf-wrong", null, "the end");
  return h("div.tf-chips", null, more(before), items, more(after), ended);
}

function sourceLine(line, source) {
  return h("div.source", null, h("span", null, String(line)), h("code", null, source));
}

function rerun({ script, command }) {
  return [
    h("div.buttons", null, script && copyButton("Copy script", script), command && copyButton("Copy command", command)),
    h(
      "details.script",
      null,
      h("summary", null, "Show"),
      [command, script].map((code) => code && h("pre", { tabindex: 0 }, code)),
    ),
  ];
}

function coverageCard({ reached, total, missed }) {
  const title = ["Template coverage", meter(reached / total), h("small", null, `${reached} of ${total} branches`)];
  const lines = missed.map(([line, outcome, source]) => h("li", null, h("small", null, outcome), sourceLine(line, source)));
  const body = missed.length ? h("ul.missed", null, lines) : h("p.quiet", null, "Every branch was reached.");
  return h("details.card.coverage", null, h("summary", null, title), body);
}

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
  const cells = model.cells.map((state, column) => {
    const [mark, words] = index.marks[state] ?? ["", "not run"];
    const label = `${index.properties[column]}: ${words}`;
    const hasNotes = state === "holds" && model.findings.some((finding) => finding[0] === column);
    const attributes = { role: "gridcell", tabindex: -1, "aria-label": label, title: label + (hasNotes ? ", with notes" : "") };
    return h(`div.mark.${state || "absent"}${hasNotes ? ".noted" : ""}`, attributes, mark);
  });
  const share = model.coverage;
  row.append(
    h("div.name", { role: "rowheader", tabindex: -1 }, model.name),
    ...cells,
    h("div.share", { role: "gridcell" }, share !== null && `${Math.floor(100 * share)}%`),
  );
  return row;
}

const headerRow = h(
  "div.row.head",
  { role: "row" },
  h("div.name", { role: "columnheader" }, "Model"),
  index.properties.map((name, at) => h("div.label", { role: "columnheader", title: index.definitions[at] }, h("span", null, name))),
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

// Filters, the address and the keyboard. The address holds all that is shown, so Back and links just work.

const topics = index.topics.map((topic) => topic.toLowerCase());
const form = byId("filters");
const formValues = () => {
  const data = new FormData(form);
  return Object.fromEntries(["search", "only", "levels", "affected", "order"].map((name) => [name, data.getAll(name).join(",")]));
};
byId("property").append(...index.properties.map((name) => h("option", { value: name }, name)));
const defaults = formValues();
const state = { visible: [], model: null, column: -1, filter: null, filterKey: null };

function readFilter() {
  const words = byId("query").value.toLowerCase().split(/\s+/).filter(Boolean);
  const levels = new Set(new FormData(form).getAll("levels"));
  const property = byId("property").selectedIndex - 1;
  const mentions = (model, topic) => words.every((it) => model.name.toLowerCase().includes(it) || topic.includes(it));
  const inColumn = (column) => property < 0 || column === property;
  const passes = (model, column, level, topic) => levels.has(level) && inColumn(column) && mentions(model, topic);
  const lists = (model) => {
    if (model.findings.some(([column, level, topic]) => passes(model, column, level, topics[topic]))) return true;
    const isUnchecked = model.cells.some((cell, at) => inColumn(at) && ["unchecked", "skipped"].includes(cell));
    return mentions(model, "") && (isUnchecked || !byId("affected").checked);
  };
  return { property, passes, lists };
}

function comparison(order, property) {
  const models = index.models;
  if (order === "name") return (a, b) => models[a].name.localeCompare(models[b].name, "en", { numeric: true });
  if (order === "coverage") return (a, b) => (models[a].coverage ?? 2) - (models[b].coverage ?? 2);
  const weights = { error: 1e9, unchecked: 1e6, warning: 1e3, known: 30, skipped: 1 };
  const scores = models.map(({ cells }) =>
    (property < 0 ? cells : [cells[property]]).reduce((sum, cell) => sum + (weights[cell] ?? 0), 0),
  );
  return (a, b) => scores[b] - scores[a];
}

function applyFilter() {
  const key = JSON.stringify(formValues());
  if (key === state.filterKey) return;
  const filter = readFilter();
  const visible = [...index.models.keys()].filter((number) => filter.lists(index.models[number]));
  visible.sort(comparison(byId("order").value, filter.property));
  Object.assign(state, { filter, visible, filterKey: key });
  showRows(visible, filter.property);
  byId("shown").value = visible.length < index.models.length ? `${visible.length} of ${plural(index.models.length, "model")}` : "";
}

/** The address of a place, under the present filters. */
function addressOf({ model, column = -1, finding }) {
  const place = { model: index.models[model]?.name, property: index.properties[column], finding };
  const filters = Object.entries(formValues()).filter(([name, value]) => value !== defaults[name]);
  return `#${new URLSearchParams([...Object.entries(place).filter(([, value]) => value), ...filters])}`;
}

function select(model, column, content) {
  const highlight = (on) => {
    if (state.model === null) return;
    const cell = cellAt(state.model, state.column);
    cell.tabIndex = on ? 0 : -1;
    cell.setAttribute("aria-selected", on);
    cell.parentNode.classList.toggle("current", on);
  };
  highlight(false);
  Object.assign(state, { model, column });
  highlight(true);
  byId("detail").replaceChildren(h("div.stack", null, content));
}

function show(model, column = -1, finding = null) {
  select(model, column, model === null ? h("p.quiet", null, "No model to show.") : detailOf(model, column, finding, state.filter));
}

/** A step that the reader would want to take back gets an entry in the history. A key that is held down does not. */
function record(address, isStep) {
  try {
    history[isStep && address !== location.hash ? "pushState" : "replaceState"](null, "", address);
  } catch {
    // A sandboxed frame may refuse, and so may Safari while a key is held down.
  }
}

function goTo(model, column, isStep) {
  show(model, column);
  record(addressOf({ model, column }), isStep);
  const cell = cellAt(model, column);
  cell.focus({ preventScroll: true });
  cell.scrollIntoView({ block: "nearest", inline: "nearest" });
}

/** On a phone the details are below the matrix, and on a desktop the page may be scrolled past their start. */
function revealDetail() {
  const target = byId("detail").querySelector(".linked") ?? byId("detail");
  const { top } = target.getBoundingClientRect();
  if (top < 0 || top > innerHeight / 2) target.scrollIntoView();
}

function onFilterInput(event) {
  applyFilter();
  const isKept = state.visible.includes(state.model);
  const model = isKept ? state.model : (state.visible[0] ?? null);
  show(model, state.filter.property >= 0 ? state.filter.property : isKept && event.target.name !== "only" ? state.column : -1);
  // The first letter of a search is a step, and the others refine it.
  record(addressOf(state), event.target.name !== "search" || !new URLSearchParams(location.hash.slice(1)).has("search"));
}

function fillForm(place) {
  for (const field of form.querySelectorAll("[name]")) {
    const value = place.get(field.name) ?? defaults[field.name];
    if (field.type === "checkbox") field.checked = value.split(",").includes(field.value);
    else field.value = value;
    if (field.selectedIndex < 0) field.selectedIndex = 0;
  }
}

function followAddress() {
  const place = new URLSearchParams(location.hash.slice(1));
  fillForm(place);
  applyFilter();
  const [name, property] = [place.get("model"), place.get("property")];
  if (name === null) return show(state.visible[0] ?? null);
  const model = index.models.findIndex((it) => it.name === name);
  const column = index.properties.indexOf(property);
  const missing = model < 0 ? `model ${name}` : property !== null && column < 0 && `property ${property}`;
  if (missing) select(null, -1, notice("unchecked", `This report has no ${missing}. Pick one in the matrix.`, "not found"));
  else show(model, column, place.get("finding"));
  revealDetail();
}

function onGridKey(event) {
  if (event.key === "Enter") return byId("detail").focus();
  const far = Infinity;
  const moves = {
    ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1], PageUp: [-15, 0], PageDown: [15, 0],
    Home: event.ctrlKey ? [-far, 0] : [0, -far], End: event.ctrlKey ? [far, 0] : [0, far],
  };
  if (!moves[event.key] || event.altKey || event.metaKey || state.model === null) return;
  event.preventDefault();
  const [down, across] = moves[event.key];
  const within = (value, low, high) => Math.max(low, Math.min(high, value));
  const row = within(state.visible.indexOf(state.model) + down, 0, state.visible.length - 1);
  goTo(state.visible[row], within(state.column + across, -1, index.properties.length - 1), false);
}

function onPageKey(event) {
  const isTyping = event.target === byId("query");
  const leavesQuery = isTyping && ["Enter", "ArrowDown"].includes(event.key);
  if (event.key === "/" && !isTyping) byId("query").select();
  else if ((leavesQuery || (event.key === "Escape" && !isTyping)) && state.model !== null) goTo(state.model, state.column, false);
  else return;
  event.preventDefault();
}

function switchTheme() {
  const { dataset } = document.documentElement;
  const isDark = dataset.theme ? dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  dataset.theme = isDark ? "light" : "dark";
}

function onGridClick({ target }) {
  const place = placeOf(target);
  if (!place) return;
  goTo(...place, true);
  revealDetail();
}

/** A link to the place that is shown already changes no address, so it would do nothing. */
function onLinkClick({ target }) {
  if (target.closest("a")?.href === location.href) followAddress();
}

form.addEventListener("input", onFilterInput);
form.addEventListener("submit", (event) => event.preventDefault());
byId("matrix").addEventListener("keydown", onGridKey);
byId("matrix").addEventListener("click", onGridClick);
byId("theme").addEventListener("click", switchTheme);
document.addEventListener("keydown", onPageKey);
document.addEventListener("click", onLinkClick);
addEventListener("hashchange", followAddress);
followAddress();
