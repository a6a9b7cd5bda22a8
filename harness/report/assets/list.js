"use strict";
// The list of runs. RUNS comes from data.js; only one page of it is in the document at a time.

const PER_PAGE = 100;
const table = document.getElementById("runs");
const columns = headings(table).map((cell) => cell.dataset.key).filter(Boolean);
const runs = RUNS.rows.map((row) => {
  const run = {};
  RUNS.keys.forEach((key, place) => (run[key] = RUNS.words[key]?.[row[place]] ?? row[place]));
  return run;
});
const score = (value) => (value === null ? "–" : value.toFixed(1));
const SHOWN = {
  overall: score, agentic: score, score,
  turns: (value) => String(value ?? "–"),
  cost: (value) => (value === null ? "–" : `$${value.toFixed(value && value < 0.1 ? 4 : 2)}`),
};
const shown = (run, key) => (SHOWN[key] ?? String)(run[key]);
let matching = [];

function hasError(run, wanted) {
  return wanted === "none" ? !run.errors && run.overall !== null : run.errors.split(/,? /).includes(wanted);
}

function select() {
  const wanted = ["agent", "track", "task", "tier", "status"].map((key) => [key, chosen(key)]);
  const narrowed = wanted.filter(([, value]) => value);
  const error = chosen("error");
  const found = runs.filter((run) => narrowed.every(([key, value]) => run[key] === value) && (!error || hasError(run, error)));
  const key = chosen("sort").replace("-", "");
  const sign = chosen("sort").startsWith("-") ? -1 : 1;
  // What is unknown goes last, whichever the direction.
  return found.sort(({ [key]: a }, { [key]: b }) => (a === null) - (b === null) || sign * ((a > b) - (a < b)));
}

const picked = () => chosen("pick").split(",").filter(Boolean);

function choose(name, value) {
  filters.elements[name].value = value;
  writeAddress();
}

function line(run) {
  const cells = columns.map((key) => element("td", { className: key in SHOWN ? "" : "text" }, shown(run, key)));
  const name = run.page ? element("a", { href: `runs/${run.page}.html` }, run.agent) : run.agent;
  const tags = run.tags ? [" ", element("span", { className: "tag" }, run.tags)] : [];
  cells[0] = element("th", { className: "text" }, name, ...tags, element("small", {}, run.id));
  const box = element("input", { type: "checkbox", id: `pick-${run.page}`, checked: picked().includes(run.page) });
  box.setAttribute("aria-label", `Put ${run.id} side by side`);
  box.onchange = () => {
    const others = picked().filter((page) => page !== run.page);
    choose("pick", (box.checked ? [...others, run.page] : others).slice(-2).join(","));
    document.getElementById(box.id).focus();
  };
  return element("tr", {}, ...cells, element("td", {}, run.page ? box : ""));
}

document.addEventListener("chosen", () => {
  matching = select();
  const pages = Math.max(1, Math.ceil(matching.length / PER_PAGE));
  const page = Math.min(Math.max(parseInt(chosen("page")) || 1, 1), pages);
  table.tBodies[0].replaceChildren(...matching.slice((page - 1) * PER_PAGE, page * PER_PAGE).map(line));
  label(table);
  for (const cell of headings(table)) {
    const way = { [cell.dataset.key]: "ascending", [`-${cell.dataset.key}`]: "descending" }[chosen("sort")];
    cell.setAttribute("aria-sort", way ?? "none");
  }
  const place = pages > 1 ? `, page ${page} of ${pages.toLocaleString("en")}` : "";
  document.getElementById("count").textContent = `${matching.length.toLocaleString("en")} of ${runs.length.toLocaleString("en")} runs${place}`;
  for (const [id, next] of [["previous", page - 1], ["next", page + 1]]) {
    Object.assign(document.getElementById(id), { hidden: pages < 2, disabled: next < 1 || next > pages, onclick: () => choose("page", next) });
  }
  const [a, b] = picked();
  Object.assign(document.getElementById("side"), { hidden: !b, href: `side.html?${new URLSearchParams({ a, b })}` });
  Object.assign(document.getElementById("pick-more"), { hidden: Boolean(b), textContent: a ? "Tick one more run to see both side by side." : "Tick two runs to see them side by side." });
});

for (const cell of headings(table).filter((one) => one.dataset.key)) {
  const { key } = cell.dataset;
  cell.querySelector("button").onclick = () => choose("sort", chosen("sort") === key ? `-${key}` : key);
}

table.allRows = () => {
  const names = ["Run", ...headings(table).filter((cell) => cell.dataset.key).map(words), "Notes"];
  const rows = matching.map((run) => [run.id, ...columns.map((key) => shown(run, key)), run.tags]);
  return [names, ...rows].map((row) => row.map((text) => ({ text })));
};
