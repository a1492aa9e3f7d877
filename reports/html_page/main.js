// Filters, selection and the keyboard.

const topics = index.topics.map((topic) => topic.toLowerCase());
const state = { visible: [], model: null, column: -1, filter: null };

function readFilter() {
  const words = byId("query").value.toLowerCase().split(/\s+/).filter(Boolean);
  const levels = new Set(new FormData(byId("filters")).getAll("level"));
  const property = byId("property").selectedIndex - 1;
  const mentions = (model, topic) => words.every((it) => model.name.toLowerCase().includes(it) || topic.includes(it));
  const inColumn = (column) => property < 0 || column === property;
  const passes = (model, column, level, topic) => levels.has(level) && inColumn(column) && mentions(model, topic);
  const lists = (model) => {
    if (model.findings.some(([column, level, topic]) => passes(model, column, level, topics[topic]))) return true;
    const isUnchecked = model.cells.some((verdict, at) => inColumn(at) && ["unchecked", "skipped"].includes(verdict));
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
    (property < 0 ? cells : [cells[property]]).reduce((sum, verdict) => sum + (weights[verdict] ?? 0), 0),
  );
  return (a, b) => scores[b] - scores[a];
}

function applyFilter() {
  const filter = (state.filter = readFilter());
  state.visible = [...index.models.keys()].filter((number) => filter.lists(index.models[number]));
  state.visible.sort(comparison(byId("order").value, filter.property));
  showRows(state.visible, filter.property);
  const all = plural(index.models.length, "model");
  byId("shown").value = state.visible.length < index.models.length ? `${state.visible.length} of ${all}` : "";
  select(state.visible.includes(state.model) ? state.model : (state.visible[0] ?? null), -1);
}

function select(model, column) {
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
  const content = model === null ? h("p.quiet", null, "No model to show.") : detailOf(model, column, state.filter);
  byId("detail").replaceChildren(h("div", null, content));
  byId("detail").scrollTop = 0;
}

/** Selects, focuses, and puts the place in the address, so that it can be linked to. */
function goTo(model, column) {
  select(model, column);
  const cell = cellAt(model, column);
  cell.focus({ preventScroll: true });
  cell.scrollIntoView({ block: "nearest", inline: "nearest" });
  const place = { model: index.models[model].name, ...(column >= 0 && { property: index.properties[column] }) };
  try {
    history.replaceState(null, "", `#${new URLSearchParams(place)}`);
  } catch {
    // A sandboxed frame may refuse, and so may Safari while a key is held down.
  }
}

function followAddress() {
  const place = new URLSearchParams(location.hash.slice(1));
  const model = index.models.findIndex((it) => it.name === place.get("model"));
  if (state.visible.includes(model)) goTo(model, index.properties.indexOf(place.get("property")));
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
  goTo(state.visible[row], within(state.column + across, -1, index.properties.length - 1));
}

function onPageKey(event) {
  const isTyping = event.target === byId("query");
  const leavesQuery = isTyping && ["Enter", "ArrowDown"].includes(event.key);
  if (event.key === "/" && !isTyping) byId("query").select();
  else if ((leavesQuery || (event.key === "Escape" && !isTyping)) && state.model !== null) goTo(state.model, state.column);
  else return;
  event.preventDefault();
}

function switchTheme() {
  const { dataset } = document.documentElement;
  const isDark = dataset.theme ? dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  dataset.theme = isDark ? "light" : "dark";
}

byId("property").append(...index.properties.map((name) => h("option", null, name)));
byId("filters").addEventListener("input", applyFilter);
byId("filters").addEventListener("submit", (event) => event.preventDefault());
byId("matrix").addEventListener("keydown", onGridKey);
byId("matrix").addEventListener("click", ({ target }) => placeOf(target) && goTo(...placeOf(target)));
byId("theme").addEventListener("click", switchTheme);
document.addEventListener("keydown", onPageKey);
addEventListener("hashchange", followAddress);
applyFilter();
followAddress();
