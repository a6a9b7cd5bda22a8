"use strict";
// Two runs beside each other, stage by stage. Each run's script calls `addRun`.

const asked = new URLSearchParams(location.search);
const pages = ["a", "b"].map((side) => asked.get(side) ?? "");
const loaded = new Map();
const main = document.getElementById("sides");

function addRun(run) {
  loaded.set(run.page, run);
  if (pages.every((page) => loaded.has(page))) draw(pages.map((page) => loaded.get(page)));
}

const text = (tag, className, ...children) => element(tag, { className }, ...children);
const link = (run, anchor, name) => element("a", { href: `runs/${run.page}.html#${anchor}` }, name);
const block = (title, content, className, open) =>
  content ? element("details", { className: "text-block", open }, text("summary", "", title), text("pre", className, content)) : "";

function heading(run, letter) {
  const scores = Object.entries(run.scores).map(([name, value]) => text("span", "", text("b", "", value), ` ${name}`));
  return text("div", "card", text("h3", "", `${letter}: `, link(run, "", run.agent)), text("p", "muted", run.about), text("p", "legend", ...scores));
}

function stageOf(run, letter, name) {
  const { score, faults, actions } = run.stages[name];
  const turns = actions.map((action) =>
    text("div", "action", text("p", "kicker", link(run, `turn-${action.turn}`, `Turn ${action.turn}`), text("span", "muted", action.why)),
      block("What it ran", action.code, "code", true), block("What it was shown", action.output, "", false)));
  const nothing = text("p", "muted", "No action at this stage.");
  return text("div", `card turn ${name}`, text("h3", "", `${letter}: ${score}`), ...faults.map((fault) => text("p", "fault", fault)), ...(turns.length ? turns : [nothing]));
}

function draw(runs) {
  const pair = (make) => text("div", "pair", ...runs.map((run, side) => make(run, "AB"[side])));
  const stages = Object.entries(runs[0].stages).flatMap(([name, { title }]) => [
    text("h2", "", text("span", `stage ${name}`, title)),
    pair((run, letter) => stageOf(run, letter, name)),
  ]);
  main.replaceChildren(pair(heading), ...stages);
}

for (const page of new Set(pages)) {
  if (/^[a-z0-9-]+$/.test(page)) document.head.append(element("script", { src: `runs/${page}.js` }));
}
