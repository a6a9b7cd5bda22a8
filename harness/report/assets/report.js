"use strict";
// What every page does: keep its filters in the address, fit its tables to a phone, and hand them
// out as CSV and LaTeX. Every figure was worked out when the report was written.

const filters = document.querySelector("form.filters");
const controls = [...(filters?.elements ?? [])].filter((control) => control.name);
const usual = new Map(controls.map((one) => [one, one.type === "checkbox" ? one.checked : one.value]));
const chosen = (name) => filters?.elements[name]?.value ?? "";

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function readAddress() {
  const asked = new URLSearchParams(location.search);
  for (const control of controls) {
    const values = asked.getAll(control.name);
    if (control.type === "checkbox") {
      control.checked = values.length ? values.includes(control.value) : usual.get(control);
      continue;
    }
    control.value = values[0] ?? usual.get(control);
    if (control.selectedIndex < 0) control.value = usual.get(control);
  }
  show();
}

function writeAddress() {
  const asked = new URLSearchParams();
  const boxes = controls.filter((control) => control.type === "checkbox");
  for (const control of controls) {
    if (!boxes.includes(control) && control.value !== usual.get(control)) asked.set(control.name, control.value);
  }
  if (boxes.some((box) => box.checked !== usual.get(box))) {
    const ticked = boxes.filter((box) => box.checked).map((box) => box.value);
    for (const value of ticked.length ? ticked : [""]) asked.append(boxes[0].name, value);
  }
  history.pushState(null, "", location.pathname + (asked.toString() && `?${asked}`));
  show();
}

// A task belongs to one track, so choosing either settles the other.
function reconcile(changed) {
  const { track, task } = filters?.elements ?? {};
  const ofTask = task?.selectedOptions[0].dataset.ofTrack;
  if (!track || ofTask === undefined || track.value === ofTask) return;
  if (changed === track) task.value = "";
  else track.value = ofTask;
}

function show() {
  reconcile();
  const intervals = chosen("intervals") || new URLSearchParams(location.search).get("intervals");
  const { dataset } = document.body;
  dataset.usual ??= dataset.intervals;
  dataset.intervals = ["these", "any"].includes(intervals) ? intervals : dataset.usual;
  for (const link of document.querySelectorAll("a[href*='.html']")) {
    const target = new URL(link.href);
    if (dataset.intervals === dataset.usual) target.searchParams.delete("intervals");
    else target.searchParams.set("intervals", dataset.intervals);
    if (target.href !== link.href) link.href = target;
  }
  const scopes = [...document.querySelectorAll(".scoped")];
  for (const part of scopes) {
    part.hidden = ["track", "task", "tier"].some((name) => part.dataset[name] !== chosen(name));
  }
  const none = document.getElementById("no-runs");
  if (none && scopes.length) none.hidden = scopes.some((part) => !part.hidden);
  for (const part of document.querySelectorAll("[data-agent]")) {
    part.hidden = !controls.some((box) => box.checked && box.value === part.dataset.agent);
  }
  document.dispatchEvent(new Event("chosen"));
}

const isDrawing = (cell) => cell.matches(".plot, .axis, .gap");
const headings = (table) => [...(table.tHead?.lastElementChild.cells ?? [])];
const words = (node) => node.textContent.replace(/\s+/g, " ").trim();

// On a phone each row becomes a card, and each figure needs its heading beside it.
function label(table) {
  const names = headings(table).map((cell) => cell.dataset.name ?? words(cell));
  if (names.length < (table.matches(".even") ? 0 : 4) || table.matches(".narrow, .plan-text *")) return;
  table.classList.add("stacks");
  for (const row of table.querySelectorAll("tbody tr")) {
    [...row.cells].forEach((cell, place) => {
      if (cell.colSpan === 1 && !isDrawing(cell)) cell.dataset.label = names[place];
    });
  }
}

// A cell as it is on the screen: its figure, and apart from that the two ends of its interval.
function read(cell) {
  const copy = cell.cloneNode(true);
  for (const one of copy.querySelectorAll("[data-intervals]")) {
    if (one.dataset.intervals !== document.body.dataset.intervals) one.remove();
  }
  const interval = copy.querySelector(".ci");
  interval?.remove();
  const asides = [...copy.querySelectorAll("small, .tag")].map((one) => (one.remove(), words(one)));
  const aside = asides.filter(Boolean).join(", ");
  const ends = interval ? words(interval).split(/(?<=.)–| to /) : [];
  return { text: words(copy) + (aside && ` (${aside})`), ends: ends.length === 2 ? ends : null };
}

function onScreen(table) {
  const rows = [...table.querySelectorAll("tbody tr")].filter((row) => !row.hidden);
  const cells = (row) => [...row.cells].filter((cell) => !isDrawing(cell)).map(read);
  const names = headings(table).filter((cell) => !isDrawing(cell));
  return [names.map((cell) => ({ text: cell.dataset.name ?? words(cell) })), ...rows.map(cells)];
}

function asCsv([names, ...rows]) {
  const bounded = names.map((_, place) => rows.some((row) => row[place]?.ends));
  const field = (text) => {
    const number = text.replace("−", "-").replace(/^\+/, "");
    if (/^-?\d+(\.\d+)?$/.test(number)) return number;
    // A spreadsheet would run text that begins like a formula.
    return text === "–" ? "" : `"${text.replace(/^[=+\-@]/, "'$&").replaceAll('"', '""')}"`;
  };
  const line = (cells, ends) =>
    cells.flatMap((cell, place) => [cell.text, ...(bounded[place] ? ends(cell) : [])]).map(field);
  const heading = line(names, ({ text }) => [`${text} low`, `${text} high`]);
  const body = rows.map((row) => line(row, ({ ends }) => ends ?? ["–", "–"]));
  return `\ufeff${[heading, ...body].join("\r\n")}\r\n`;
}

const LATEX = {
  "\\": "\\textbackslash{}", "~": "\\textasciitilde{}", "^": "\\textasciicircum{}",
  "<": "\\textless{}", ">": "\\textgreater{}", "|": "\\textbar{}", "[": "{[}", "]": "{]}",
  "*": "{*}", "–": "--", "−": "$-$", "×": "$\\times$", "·": "$\\cdot$",
};

function asLatex([names, ...rows], caption) {
  const safe = (text) => text.replace(/[\\~^<>|[\]*–−×·&%$#_{}]/g, (sign) => LATEX[sign] ?? `\\${sign}`);
  const cell = ({ text, ends }) => safe(text) + (ends ? ` {\\scriptsize [${ends.map(safe).join(", ")}]}` : "");
  const line = (cells) => `${cells.map(cell).join(" & ")} \\\\`;
  const figures = (place) => rows.every((row) => /^[+−–$\d]/.test(row[place]?.text || "0"));
  return [
    "% Needs \\usepackage{booktabs,adjustbox}", "\\begin{table*}", "\\centering",
    `\\caption{${safe(caption)}}`, "\\begin{adjustbox}{max width=\\textwidth}",
    `\\begin{tabular}{${names.map((_, place) => (figures(place) ? "r" : "l")).join("")}}`,
    "\\toprule", line(names), "\\midrule", ...rows.map(line), "\\bottomrule",
    "\\end{tabular}", "\\end{adjustbox}", "\\end{table*}", "",
  ].join("\n");
}

function offerDownloads(table) {
  const note = [table, table.closest(".card")].map((one) => one.nextElementSibling).find((one) => one?.matches(".note"));
  const save = (suffix, write) => () => {
    const narrowed = ["track", "task", "tier", "agent"].map(chosen).filter(Boolean);
    const caption = [table.dataset.caption, note && read(note).text].filter(Boolean).join(" ");
    const file = new Blob([write(table.allRows?.() ?? onScreen(table), caption)], { type: "text/plain" });
    const name = [table.dataset.file, ...narrowed].join("-").replace(/[^\w.-]+/g, "_");
    element("a", { href: URL.createObjectURL(file), download: name + suffix }).click();
  };
  const button = (textContent, onclick) => element("button", { type: "button", textContent, onclick });
  const buttons = [button("CSV", save(".csv", asCsv)), " · ", button("LaTeX", save(".tex", asLatex))];
  table.after(element("p", { className: "downloads" }, "This table: ", ...buttons));
}

document.querySelectorAll("table").forEach(label);
document.querySelectorAll("table[data-file]").forEach(offerDownloads);
filters?.addEventListener("submit", (event) => event.preventDefault());
filters?.addEventListener("change", ({ target }) => {
  if (!target.name) return;
  reconcile(target);
  if (filters.elements.page) filters.elements.page.value = "1";
  writeAddress();
});
addEventListener("popstate", readAddress);
// After the page's own script, and after the browser has put back what a form last held.
addEventListener("DOMContentLoaded", readAddress);
addEventListener("pageshow", (event) => event.persisted && readAddress());
