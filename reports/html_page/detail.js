// The right-hand pane: one model, or one of its cells.

const CONTROL_TOKEN = /^(<(?!0x)[^]+>|\[[^]+\])$/;
const OPEN_FINDINGS = 8;

/** `column` is a property's number, or -1 for the whole model. */
function detailOf(number, column, filter) {
  const model = index.models[number];
  const view = JSON.parse(byId(`model-${number}`).textContent);
  const inScope = view.findings.filter((it) => column < 0 || it.column === column);
  const passes = (it) => filter.passes(model, it.column, it.level, `${it.id} ${it.summary}`.toLowerCase());
  // Picking a cell asks for everything in it.
  const shown = column < 0 ? inScope.filter(passes) : inScope;
  const hidden = inScope.length - shown.length;
  return [
    h("h2", null, model.name, column >= 0 && h("span.crumb", null, index.properties[column])),
    view.error ? notice(view.skipped ? "skipped" : "unchecked", view.error) : cellNotices(model, view, column),
    view.changes.map(([kind, text]) => notice(kind, text)),
    shown.map((finding, at) => findingCard(finding, at < OPEN_FINDINGS && (column >= 0 || finding.level !== "known"))),
    column < 0 && !view.error && !inScope.length && h("p.quiet", null, "No findings."),
    hidden && h("p.quiet", null, `The filters hide ${plural(hidden, "finding")}.`),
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
    const verdict = model.cells[at];
    const parts = [cases && `checked on ${plural(cases, "case")}`, reason].filter(Boolean).join("; ");
    return notice(verdict, column < 0 ? `${index.properties[at]}: ${reason}` : parts, index.verdicts[verdict][1]);
  });
}

function fields(pairs) {
  const present = pairs.filter(([, content]) => content);
  return h("dl", null, present.map(([name, content]) => [h("dt", null, name), h("dd", null, content)]));
}

function findingCard(finding, open) {
  const title = h(
    "summary",
    null,
    h(`span.badge.${finding.level}`, null, finding.known ? `known ${finding.severity}` : finding.severity),
    h("span.title", null, finding.summary, h("small", null, `${finding.id} · ${finding.tier} input`)),
  );
  const body = fields([
    ["Known", finding.known],
    ["Rows", finding.rows],
    ["Case", finding.case && conversation(finding.case)],
    ["Twin", finding.twin && conversation(finding.twin)],
    ["Tokens", finding.strips && tokens(finding)],
    ["Detail", finding.details?.map((detail) => h("p.verbatim", null, detail))],
    ["Blame", [finding.blame, finding.source && sourceLine(...finding.source)]],
    ["Hurts", finding.hurts],
    ["Fix", finding.remedy],
    ["Rerun", (finding.script || finding.replay) && rerun(finding)],
  ]);
  return h(`details.card.finding.${finding.level}`, { open }, title, body);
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
    return h(["span", "tf-chip", ...classes].join("."), { title }, token || "∅");
  });
  const more = (count) => count && h("span.more", { title: plural(count, "more token") }, "…");
  const ended = marked === tokens.length && !after && h("span.tf-chip.tf-untrained.tf-wrong", null, "the end");
  return h("div.tf-chips", null, more(before), items, more(after), ended);
}

function sourceLine(line, source) {
  return h("div.source", null, h("span", null, String(line)), h("code", null, source));
}

function rerun({ script, replay }) {
  return [
    h("div.buttons", null, script && copyButton("Copy script", script), replay && copyButton("Copy command", replay)),
    h(
      "details.script",
      null,
      h("summary", null, "Show"),
      [replay, script].map((code) => code && h("pre", { tabindex: 0 }, code)),
    ),
  ];
}

function coverageCard({ reached, total, missed }) {
  const title = ["Template coverage", meter(reached / total), h("small", null, `${reached} of ${total} branches`)];
  const lines = missed.map(([line, outcome, source]) => h("li", null, h("small", null, outcome), sourceLine(line, source)));
  const body = missed.length ? h("ul.missed", null, lines) : h("p.quiet", null, "Every branch was reached.");
  return h("details.card.coverage", { open: missed.length > 0 }, h("summary", null, title), body);
}
