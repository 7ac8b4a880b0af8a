// Text, tables and the theme, for the live page and the report.
"use strict";

const element = (id) => document.getElementById(id);
const count = (n) => Math.round(n).toLocaleString("en");
const percent = (share) => `${(100 * share).toFixed(1)}%`;
const signed = (value, digits = 2) => `${value < 0 ? "−" : "+"}${Math.abs(value).toFixed(digits)}`;
const paint = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();

// With enough digits to tell the value from the one that it is shown beside.
function figure(value, beside = null) {
  if (value === null) return "missing";
  const ratio = beside === null || beside === value ? 1 : Math.abs(value / (value - beside));
  return String(Number(value.toPrecision(Math.min(Math.max(4, Math.ceil(Math.log10(ratio)) + 2), 15))));
}

// Strings among the children become text, never markup.
function make(tag, attributes, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) if (value !== null) node.setAttribute(name, value);
  node.append(...children.flat().filter((child) => child !== null));
  return node;
}

// Changes only the nodes that differ, so that focus and a click under way survive.
function patch(parent, children) {
  children.forEach((child, i) => {
    const old = parent.childNodes[i];
    if (!old) parent.append(child);
    else if (old.isEqualNode(child)) return;
    else if (old.nodeName !== child.nodeName || !child.attributes) old.replaceWith(child);
    else {
      for (const name of old.getAttributeNames()) if (!child.hasAttribute(name)) old.removeAttribute(name);
      for (const { name, value } of child.attributes) old.setAttribute(name, value);
      patch(old, [...child.childNodes]);
    }
  });
  while (parent.childNodes.length > children.length) parent.lastChild.remove();
}

// Fills an element, unless the reader has selected text in it.
function fill(id, ...children) {
  const parent = element(id), selection = getSelection();
  const held = !selection.isCollapsed && parent.hasChildNodes() && selection.containsNode(parent, true);
  if (!held) patch(parent, [...make("div", {}, ...children).childNodes]);
}

const cells = (values, tag = "td") => values.map((value) => make(tag, {}, value));
const table = (heads, rows) => make("table", {}, make("thead", {}, make("tr", {}, cells(heads, "th"))), make("tbody", {}, rows));
const button = (text, choice, value) => make("button", { type: "button", "data-choice": choice, "data-value": value }, text);

function onChoice(handlers) {
  document.addEventListener("click", (event) => {
    const chosen = event.target.closest("[data-choice]");
    if (chosen) handlers[chosen.dataset.choice](chosen.dataset.value);
  });
}

function showTiles(tiles) {
  fill("tiles", tiles.map(([name, value, detail]) => make("div", {}, make("dt", {}, name), make("dd", {}, value), make("small", {}, detail))));
}

function fillOptions(id, labels, first = 0) {
  const select = element(id), before = select.selectedIndex;
  patch(select, labels.map((label, value) => make("option", { value }, label)));
  select.selectedIndex = before >= 0 && before < labels.length ? before : Math.min(first, labels.length - 1);
}

const componentName = (model, i) => `pca${i} (${percent(model.ratios[i])}${i < model.k ? "" : ", not kept"})`;

function showLoadings(model) {
  element("loadings-controls").hidden = !model.loadings;
  if (!model.loadings) {
    fill("loadings-note", model.kernel ?? "");
    fill("loadings");
    return;
  }
  fillOptions("component", model.loadings.map((_, i) => componentName(model, i)));
  const component = element("component").selectedIndex, loadings = model.loadings[component], leading = model.leading[component];
  const held = leading.reduce((sum, j) => sum + loadings[j] ** 2, 0), largest = Math.abs(loadings[leading[0]]) || 1;
  fill("loadings-note", leading.length < model.width
    ? `The ${leading.length} strongest of ${count(model.width)} features, which make up ${percent(held)} of this component.`
    : "How much each feature weighs in this component.");
  fill("loadings", table(["Feature", "Loading", ""], leading.map((j) => {
    const width = (50 * Math.abs(loadings[j])) / largest, negative = loadings[j] < 0;
    const bar = make("i", { class: negative ? "negative" : null, style: `width: ${width}%; margin-left: ${negative ? 50 - width : 50}%` });
    return make("tr", {}, cells([model.features[j], signed(loadings[j])]), make("td", { class: "bar" }, bar));
  })));
}

function episodeRows(episodes, choosable) {
  return episodes.map((episode) => make("tr", { class: episode.open ? "open" : null },
    make("td", {}, choosable ? button(episode.began, "episode", episode.id) : episode.began, make("small", {}, episode.owner)),
    make("td", {}, make("strong", {}, episode.title), make("small", {}, episode.fate)),
    make("td", {}, episode.readings.map((reading) => make("div", {}, make("strong", {}, reading.name), ` ${reading.text}`)))));
}

const EPISODE_HEADS = ["Began", "What", "To blame"];

// Charts are drawn in pixels and in the theme's colours, so each change of either draws them again.
function keepDrawn(redraw) {
  const paper = (on) => {
    document.documentElement.classList.toggle("paper", on);
    redraw();
  };
  let width = innerWidth;
  addEventListener("resize", () => width !== (width = innerWidth) && redraw());
  addEventListener("beforeprint", () => paper(true));
  addEventListener("afterprint", () => paper(false));
  matchMedia("print").addEventListener("change", (event) => paper(event.matches));
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", redraw);
  paper(matchMedia("print").matches);
}
