// Polls status.json and draws it. Text from the sink reaches the page through textContent alone.

const POLL_MS = 2000;
const MAX_POINTS = 300;
const MAX_REASONS = 3;
const MAX_SOURCES = 12;

const byId = (id) => document.getElementById(id);
const count = new Intl.NumberFormat("en", { maximumFractionDigits: 0 }).format;
const brief = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 }).format;
const rate = (value) => (value < 10 ? brief(value) : count(value));

function span(seconds) {
  if (seconds === null) return "";
  const [size, unit] = [[86400, "d"], [3600, "h"], [60, "min"]].find(([size]) => seconds >= 2 * size) ?? [1, "s"];
  return `${Math.round(seconds / size)} ${unit}`;
}

function reason(table) {
  const heldBack = table.held_back && "held back by the limit for a channel; raise channels_per_partition";
  const doubts = table.in_doubt.map((cause) => `in doubt: ${cause}`);
  return [table.reason, table.current_problem, ...doubts, heldBack].filter(Boolean).join(". ");
}

const currentState = (table) => (table.in_doubt.length ? "in doubt" : (table.current_state?.toLowerCase() ?? ""));
const severity = (table) => (table.state === "failed" ? 3 : table.reason ? 2 : reason(table) ? 1 : 0);
const tone = (table) => ["good", "warn", "warn", "bad"][severity(table)];
const amount = (title, key, format = count) => ({ title, isNumber: true, order: (t) => t[key] ?? -1, text: (t) => format(t[key]) });

// `order` sorts, with numbers from the highest.
const COLUMNS = [
  { title: "Table", order: (t) => t.table, text: (t) => (view.oneSchema ? t.name : t.table) },
  { title: "State", order: severity, text: (t) => t.state },
  amount("Rows", "rows"),
  amount("Rows/s", "rows_per_second", rate),
  amount("Lag", "lag"),
  amount("Waiting", "oldest_uncommitted_seconds", span),
  amount("Dead letters", "dead_letters"),
  amount("Rescued", "rescued_values"),
  amount("Rejected", "rejected_rows"),
  { title: "Current state", order: (t) => t.current_state ?? "", text: currentState },
  amount("Stale by", "current_staleness_seconds", span),
  { title: "Reason", order: severity, text: reason },
];

const view = { status: null, sortBy: COLUMNS[1], reversed: false, plotted: null, oneSchema: true };
// By table: its row, which is reused so that focus and selection survive a poll, and its points since the page opened.
const known = new Map();

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function shape(tag, attributes, text = "") {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  Object.entries(attributes).forEach(([name, value]) => made.setAttribute(name, value));
  made.textContent = text;
  return made;
}

function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

function drawPlot(svg, points, key) {
  if (points.length === 0) return svg.replaceChildren();
  const [left, right, top, bottom] = [44, svg.clientWidth - 4, 10, svg.clientHeight - 18];
  const highest = Math.max(1, ...points.map((point) => point[key]));
  const power = 10 ** Math.floor(Math.log10(highest));
  const ceiling = power * [1, 2, 4, 6, 8, 10].find((step) => step * power >= highest);
  const end = points.at(-1).time_ms;
  const start = Math.min(points[0].time_ms, end - 10 * POLL_MS);
  const x = (time) => left + ((right - left) * (time - start)) / (end - start);
  const y = (value) => bottom - ((bottom - top) * value) / ceiling;
  const line = points.map((point) => `${x(point.time_ms).toFixed(1)},${y(point[key]).toFixed(1)}`).join(" ");
  const level = (value) => [
    shape("line", { x1: left, x2: right, y1: y(value), y2: y(value) }),
    shape("text", { x: left - 6, y: y(value) + 4, "text-anchor": "end" }, brief(value)),
  ];
  const clock = (time, anchor) => shape("text", { x: x(time), y: bottom + 15, "text-anchor": anchor }, new Date(time).toLocaleTimeString());
  svg.replaceChildren(
    ...[0, ceiling / 2, ceiling].flatMap(level),
    clock(start, "start"),
    clock(end, "end"),
    shape("polygon", { points: `${x(points[0].time_ms)},${bottom} ${line} ${right},${bottom}` }),
    shape("polyline", { points: line }),
  );
}

function drawPlots() {
  const points = known.get(view.plotted)?.points ?? view.status.history;
  document.querySelectorAll(".scope").forEach((scope) => setText(scope, view.plotted ?? "all tables"));
  drawPlot(byId("throughput"), points, "rows_per_second");
  drawPlot(byId("lag"), points, "lag");
}

function drawVerdict(text, className, reasons) {
  Object.assign(byId("verdict"), { textContent: text, className: `badge ${className}` });
  const more = reasons.length > MAX_REASONS ? [`and ${count(reasons.length - MAX_REASONS)} more`] : [];
  byId("unready").replaceChildren(...[...reasons.slice(0, MAX_REASONS), ...more].map((line) => element("li", {}, line)));
}

function drawSummary({ name, version, uptime_seconds, unready, lag, sources, tables }) {
  document.title = `${name}: ${unready.length ? "not ready" : "ready"}`;
  setText(byId("name"), name);
  setText(byId("about"), `snowsink ${version}, up ${span(uptime_seconds)}`);
  const failed = tables.filter((table) => table.state === "failed").length;
  const ready = failed ? [`ready, ${count(failed)} failed`, "bad"] : ["ready", "good"];
  drawVerdict(...(unready.length ? ["not ready", "bad"] : ready), unready);
  const sum = (key) => tables.reduce((total, table) => total + table[key], 0);
  const totals = {
    "Tables": count(tables.length),
    "Need attention": count(tables.filter(severity).length),
    "Rows committed": count(sum("rows")),
    "Rows a second": rate(sum("rows_per_second")),
    "Lag in offsets": count(lag),
    "Dead letters": count(sum("dead_letters")),
  };
  const oldest = sources.toSorted((a, b) => b.age_seconds - a.age_seconds).slice(0, MAX_SOURCES);
  for (const { source, age_seconds } of oldest) totals[`Last heard from ${source}`] = `${span(age_seconds)} ago`;
  const tile = ([title, value]) => element("div", {}, element("dt", {}, title), element("dd", {}, value));
  byId("totals").replaceChildren(...Object.entries(totals).map(tile));
}

function newRow(table) {
  const cells = COLUMNS.map((column) => element("td", { className: column.isNumber ? "number" : "" }));
  const onclick = () => {
    view.plotted = view.plotted === table ? null : table;
    draw();
    byId("plots").scrollIntoView({ block: "nearest" });
  };
  cells[0].append(element("button", { title: `Plot ${table}`, onclick }));
  return element("tr", {}, ...cells);
}

function fillRow(table) {
  const { row } = known.get(table.table);
  COLUMNS.forEach((column, at) => setText(row.cells[at].firstElementChild ?? row.cells[at], column.text(table)));
  row.cells[1].className = tone(table);
  row.classList.toggle("plotted", view.plotted === table.table);
  return row;
}

function drawTables(tables) {
  const wanted = byId("filter").value.trim().toLowerCase();
  const shown = tables.filter((table) => `${table.table} ${table.state} ${reason(table)}`.toLowerCase().includes(wanted));
  const compare = (a, b) => (typeof a === "number" ? b - a : a.localeCompare(b));
  shown.sort((a, b) => compare(view.sortBy.order(a), view.sortBy.order(b)) * (view.reversed ? -1 : 1));
  const [body, rows] = [byId("tables"), shown.map(fillRow)];
  if (rows.length !== body.rows.length || rows.some((row, at) => row !== body.rows[at])) body.replaceChildren(...rows);
  setText(byId("shown"), tables.length ? `${count(shown.length)} of ${count(tables.length)} tables. Select one to plot it.` : "No table has had rows yet.");
  COLUMNS.forEach((column, at) => {
    const descends = (column.isNumber || column.order === severity) !== view.reversed;
    byId("columns").cells[at].ariaSort = column === view.sortBy ? (descends ? "descending" : "ascending") : null;
  });
}

function draw() {
  if (!view.status) return;
  drawPlots();
  drawTables(view.status.tables);
}

function remember({ tables }) {
  view.oneSchema = new Set(tables.map(({ table, name }) => table.slice(0, -name.length))).size <= 1;
  for (const { table, rows_per_second, lag } of tables) {
    if (!known.has(table)) known.set(table, { row: newRow(table), points: [] });
    const { points } = known.get(table);
    if (points.push({ time_ms: Date.now(), rows_per_second, lag }) > MAX_POINTS) points.shift();
  }
}

async function poll() {
  setTimeout(poll, POLL_MS);
  try {
    view.status = await (await fetch("status.json", { cache: "no-store", signal: AbortSignal.timeout(5 * POLL_MS) })).json();
  } catch {
    return drawVerdict("no answer", "bad", ["The sink does not answer. What follows is its last report."]);
  }
  remember(view.status);
  drawSummary(view.status);
  draw();
}

for (const column of COLUMNS) {
  const onclick = () => {
    Object.assign(view, { reversed: view.sortBy === column && !view.reversed, sortBy: column });
    draw();
  };
  byId("columns").append(element("th", { scope: "col", className: column.isNumber ? "number" : "" }, element("button", { onclick }, column.title)));
}
byId("filter").addEventListener("input", draw);
addEventListener("resize", draw);
poll();
