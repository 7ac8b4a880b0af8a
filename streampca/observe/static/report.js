"use strict";

const view = JSON.parse(element("data").textContent);
const FIRST_ROWS = 15, FIRST_EPISODES = 30, FIRST_COMPONENTS = 6, ARROWS = 8, LANES = 20, CLASS_COLORS = 10;
const RAMP = [[78, 52, 150], [49, 104, 172], [33, 155, 150], [110, 196, 86], [240, 205, 30]];
const reader = { row: null, allRows: false, allEpisodes: false, allComponents: false };

const chapterNow = () => view.chapters[element("key").selectedIndex];
const rowTitle = (chapter, row) => [chapter.names?.[row], chapter.times[row], chapter.places[row]].filter(Boolean).join(", ");
const cutShort = (shown, all, noun, choice) => (shown < all ? make("p", {}, `The first ${count(shown)} of ${count(all)} ${noun}. `, button("Show all", "all", choice)) : null);

function ramp(share) {
  const at = share * (RAMP.length - 1), i = Math.min(Math.floor(at), RAMP.length - 2);
  return `rgb(${RAMP[i].map((low, c) => Math.round(low + (at - i) * (RAMP[i + 1][c] - low)))})`;
}

// Gives each row's colour, and writes the legend that explains them.
function coloring(chapter) {
  const { color } = chapter, grey = paint("faint");
  const entry = (shade, text) => make("span", {}, make("i", { style: `background: ${shade}` }), text);
  const alarm = make("span", {}, make("i", { class: "diamond", style: `background: ${color ? "none" : paint("bad")}` }), "alarm");
  const legend = (...entries) => ["flat-legend", "solid-legend"].forEach((id) => fill(id, [color && make("strong", {}, color.name), ...entries, alarm].filter(Boolean).map((node) => node.cloneNode(true))));
  element("highlight").parentElement.hidden = !(color?.classes?.length > CLASS_COLORS);
  if (!color) {
    legend(entry(paint("blue"), "normal"));
    return chapter.anomaly.map((anomaly) => paint(anomaly > 1 ? "bad" : "blue"));
  }
  const none = color.values.includes(null) && entry(grey, "no value");
  if (color.kind !== "class") {
    const known = color.values.filter((value) => value !== null), low = Math.min(...known), high = Math.max(...known);
    const end = (value, other) => (color.kind === "date" ? stamp(value).slice(0, high - low > 864e3 ? 10 : 19).replace("T", " ") : figure(value, other));
    legend(make("span", {}, end(low, high), make("i", { class: "ramp", style: `background: linear-gradient(to right, ${RAMP.map((c) => `rgb(${c})`)})` }), end(high, low)), none);
    return color.values.map((value) => (value === null ? grey : ramp((value - low) / (high - low || 1))));
  }
  fillOptions("highlight", ["the commonest", ...color.classes.map(([name]) => name)]);
  const one = element("highlight").selectedIndex - 1, many = color.classes.length > CLASS_COLORS;
  const shown = one >= 0 ? [one] : color.classes.slice(0, CLASS_COLORS - many).map((_, i) => i);
  const shades = new Map(shown.map((index, i) => [index, paint(`class${i}`)])), rest = color.classes.length - shown.length, other = paint("other");
  legend(
    ...shown.map((index) => entry(shades.get(index), `${color.classes[index][0]}${color.whole ? ` (${count(color.classes[index][1])})` : ""}`)),
    rest > 0 && entry(other, `${color.whole ? "" : "at least "}${count(rest)} other values`), none);
  return color.values.map((index) => (index === null ? grey : shades.get(index) ?? other));
}

// Arrows for the features that weigh most in the plane, stretched to the cloud's size.
function biplot(model, [a, b], axes) {
  const length = (j) => Math.hypot(model.loadings[a][j], model.loadings[b][j]);
  const chosen = model.features.map((_, j) => j).sort((i, j) => length(j) - length(i)).slice(0, ARROWS);
  const tips = [a, b].map((component) => chosen.map((j) => model.loadings[component][j]));
  const spread = (values) => 2.5 * Math.hypot(...values) / Math.sqrt(values.length);
  const [x, y] = tips.map((values, axis) => values.map((value) => (value * spread(axes[axis])) / length(chosen[0])));
  const names = shortened(chosen.map((j) => model.features[j])), ink = paint("ink"), step = (Math.max(...axes[1], ...y) - Math.min(...axes[1], ...y)) / 20;
  const heights = [...y], below = { true: -Infinity, false: -Infinity };
  for (const i of y.map((_, i) => i).sort((p, q) => y[p] - y[q])) below[x[i] > 0] = heights[i] = Math.max(y[i], below[x[i] > 0] + step);
  return chosen.flatMap((_, i) => [
    { x: x[i], y: y[i], ax: 0, ay: 0, axref: "x", ayref: "y", text: "", arrowhead: 2, arrowwidth: 1, arrowcolor: ink },
    { x: x[i], y: heights[i], text: names[i], showarrow: false, xanchor: x[i] > 0 ? "left" : "right", font: { color: ink }, bgcolor: `${paint("card")}b0`, borderpad: 0 },
  ]);
}

function showScores() {
  const chapter = chapterNow(), { model, drawn, scores } = chapter, colors = coloring(chapter);
  const names = scores.map((_, i) => componentName(model, i)), pick = (values) => drawn.map((row) => values[row]);
  ["across", "up", "deep"].forEach((id, i) => fillOptions(id, names, i));
  const chosen = ["across", "up", "deep"].map((id) => element(id).selectedIndex), single = scores.length === 1;
  const cloud = { axes: chosen.map((i) => pick(scores[i])), titles: chosen.map((i) => names[i]), colors: pick(colors), alarms: pick(chapter.anomaly).map((anomaly) => anomaly > 1) };
  if (single) [cloud.axes[1], cloud.titles[1]] = [pick(chapter.anomaly), "anomaly, since there is only one component"];
  element("up").parentElement.hidden = single;
  element("arrows").parentElement.hidden = single || !model.loadings;
  const arrows = element("arrows").checked && !element("arrows").parentElement.hidden, at = drawn.indexOf(reader.row);
  const ring = { x: [cloud.axes[0][at]], y: [cloud.axes[1][at]], mode: "markers", hoverinfo: "skip", marker: { symbol: "circle-open", size: 16, color: paint("ink"), line: { width: 2 } } };
  fill("scores-note", chapter.notes.scores, arrows && model.width > ARROWS ? ` The arrows are the ${ARROWS} strongest of ${count(model.width)} features.` : "");
  scoreChart("flat", cloud, {
    texts: drawn.map((row) => rowTitle(chapter, row)), traces: at < 0 ? [] : [ring],
    annotations: arrows ? biplot(model, chosen, cloud.axes) : [], uirevision: `${chapter.key} ${chosen}`,
  }, (i) => choose(drawn[i]));
  element("solid").hidden = element("solid-legend").hidden = element("deep").parentElement.hidden = scores.length < 3;
  fill("solid-note", scores.length < 3 ? `These rows span only ${single ? "one dimension" : "two dimensions"}.` : "The same two components and a third. Drag to turn.");
  if (scores.length >= 3) solidChart("solid", cloud, (i) => choose(drawn[i]));
}

function showRow() {
  const chapter = chapterNow(), row = reader.row ?? chapter.anomaly.indexOf(Math.max(...chapter.anomaly)), anomaly = chapter.anomaly[row];
  const readings = chapter.readings[row], expecting = readings.some(([, , expected]) => expected !== null), color = chapter.color?.texts[row];
  fill("row-heading", reader.row === null ? "The most unusual row" : "The chosen row");
  fill("row",
    make("div", {}, make("strong", {}, rowTitle(chapter, row)), color ? `; ${chapter.color.name}: ${color}` : ""),
    make("div", { class: anomaly > 1 ? "open" : null }, `${anomaly > 1 ? "Alarm" : "No alarm"}: ${figure(anomaly, 1)} times the limit.`),
    table(["Feature", "Value", ...(expecting ? ["Expected from the others"] : []), "Mean", "Deviations from it"], readings.map(([column, value, expected], rank) => {
      const [name, mean, deviation] = chapter.features[column];
      return make("tr", {}, cells([rank < chapter.blamed[row] ? make("strong", {}, name) : name, figure(value, expected ?? mean),
        ...(expecting ? [expected === null ? "–" : figure(expected, value)] : []), figure(mean, value), value !== null && deviation ? signed((value - mean) / deviation, 1) : "–"]));
    })),
    make("p", {}, readings.length < chapter.model.width ? `The ${readings.length} most unusual of ${count(chapter.model.width)} features. ` : "", chapter.blamed[row] ? "Those in bold are most to blame." : ""));
}

function choose(row) {
  reader.row = Number(row);
  showRow();
  showScores();
  element("row").scrollIntoView({ block: "nearest" });
}

function showUnusual() {
  const chapter = chapterNow(), { anomaly } = chapter, worst = anomaly.map((_, row) => row).sort((p, q) => anomaly[q] - anomaly[p]);
  const alarms = worst.filter((row) => anomaly[row] > 1), rows = alarms.length ? alarms : worst.slice(0, 5);
  if (element("order").selectedIndex) rows.sort((p, q) => chapter.x[p] - chapter.x[q]);
  const shown = reader.allRows ? rows : rows.slice(0, FIRST_ROWS);
  const blame = (row) => chapter.readings[row].slice(0, chapter.blamed[row] || 1).map(([column, value, expected]) => {
    const [name, mean] = chapter.features[column];
    return make("span", { class: "reading" }, make("strong", {}, name), ` ${figure(value, expected ?? mean)}, ${expected === null ? "mean" : "expected"} ${figure(expected ?? mean, value)}`);
  });
  fill("unusual-note", !alarms.length ? "No row is over the limit. These come nearest."
    : `Rows over the limit: ${count(chapter.alarms)}${alarms.length < chapter.alarms ? `, of which the report keeps ${count(alarms.length)}` : ""}.`
      + (view.keys ? "" : ` Most often to blame: ${view.blamed.map(([name, times]) => `${name} (${count(times)})`).join(", ")}.`));
  fill("unusual", table(["Row", "Times the limit", alarms.length ? "Most to blame" : "Most unusual"],
    shown.map((row) => make("tr", {}, cells([button(rowTitle(chapter, row), "row", row), figure(anomaly[row], 1), blame(row)])))),
  cutShort(shown.length, rows.length, "rows", "allRows"));
}

function showTimeLine() {
  const chapter = chapterNow(), at = along(chapter.axis), own = (spans) => (spans ?? []).filter(({ key }) => key === chapter.key);
  const points = (rows) => ({ x: rows.map((row) => at(chapter.x[row])), y: rows.map((row) => chapter.anomaly[row]), customdata: rows, text: rows.map((row) => plain(rowTitle(chapter, row))), hoverinfo: "text+y" });
  const peaks = points(chapter.peaks.toSorted((p, q) => chapter.x[p] - chapter.x[q]));
  const bands = (spans, color) => own(spans).map(({ from, to }) => band(at(from), at(to), color));
  fill("anomaly-note", chapter.notes.anomaly, view.replay ? ` Episodes are shaded red${view.replay.incidents ? ", and labelled incidents amber" : ""}.` : "");
  anomalyChart("anomaly", [
    { ...line(peaks.x, peaks.y, "anomaly", "blue", 1), ...peaks },
    { ...points(chapter.anomaly.flatMap((anomaly, row) => (anomaly > 1 ? [row] : []))), name: "alarm", mode: "markers", marker: alarmMarker(5) },
  ], { xaxis: axisFor(chapter.axis), uirevision: `key ${chapter.key}`, shapes: [...bands(view.replay?.incidents, "amber"), ...bands(view.replay?.episodes, "bad")] }, choose);
}

function showReplay({ episodes, incidents, note }) {
  const { axis } = view.chapters[0], at = along(axis), spans = [...episodes, ...(incidents ?? [])];
  const keys = [...new Set([...view.chapters, ...spans].map(({ key }) => key))].filter((key) => spans.some((span) => span.key === key));
  const lanes = keys.slice(0, LANES), xs = view.chapters.flatMap(({ x }) => x.filter((value) => value !== null));
  const bars = (list, name, color, offset) => {
    const shown = list.filter(({ key }) => lanes.includes(key));
    return {
      ...line(shown.flatMap(({ from, to }) => [at(from), at(to), null]), shown.flatMap(({ key }) => Array(3).fill(lanes.indexOf(key) + offset)), name, color, 8),
      mode: "lines+markers", marker: { symbol: "line-ns", size: 8, line: { color: paint(color), width: 2 } },
      text: shown.flatMap((span) => Array(3).fill(plain(span.title ? `${span.title}, ${span.began}` : name))), hoverinfo: "text",
    };
  };
  fill("episodes-note", note, lanes.length < keys.length ? ` The chart has the worst ${lanes.length} of the ${count(keys.length)} keys that have any.` : "");
  element("spans").hidden = !spans.length;
  element("spans").style.height = `${100 + 30 * lanes.length}px`;
  draw("spans", [
    { x: [Math.min, Math.max].map((end) => at(xs.reduce((p, q) => end(p, q)))), y: [0, 0], mode: "none", showlegend: false, hoverinfo: "skip" },
    bars(incidents ?? [], "labelled incident", "amber", -0.17), bars(episodes, "episode", "bad", incidents ? 0.17 : 0),
  ], { showlegend: true, xaxis: axisFor(axis), yaxis: { range: [lanes.length - 0.5, -0.5], tickvals: lanes.map((_, i) => i), ticktext: shortened(lanes.map((key) => key ?? "")), fixedrange: true } });
  const shown = reader.allEpisodes ? episodes : episodes.slice(0, FIRST_EPISODES);
  fill("episodes", episodes.length ? table(EPISODE_HEADS, episodeRows(shown, false)) : null, cutShort(shown.length, episodes.length, "episodes", "allEpisodes"));
}

function showDrivers() {
  const { model } = chapterNow(), all = model.leading?.slice(0, Math.max(model.k, 3)) ?? [], shown = reader.allComponents ? all : all.slice(0, FIRST_COMPONENTS);
  element("drivers").parentElement.hidden = !all.length;
  fill("drivers", table(["Component", "Its strongest features"], shown.map((leading, i) => make("tr", {}, cells([
    componentName(model, i), leading.slice(0, 5).map((j) => make("span", { class: "reading" }, `${signed(model.loadings[i][j])} `, make("strong", {}, model.features[j]))),
  ])))), cutShort(shown.length, all.length, "components", "allComponents"));
}

function show() {
  if (view.replay) showReplay(view.replay);
  varianceChart("variance", chapterNow().model);
  showLoadings(chapterNow().model);
  for (const part of [showDrivers, showScores, showRow, showTimeLine, showUnusual]) part();
}

document.title = `${view.title || "Principal components"} · streampca report`;
fill("title", view.title && `of ${view.title}`);
fill("note", view.note);
showTiles(view.facts);
element("replay").hidden = !view.replay;
element("key").closest("section").hidden = !view.keys;
fillOptions("key", view.chapters.map(({ key, alarms, seen }) => `${key ?? "(no key, or past the limit)"}: ${count(alarms)} alarms in ${count(seen)} rows`));
fill("keys-note", `${view.chapters.length < view.keys ? `The worst ${view.chapters.length} of ${count(view.keys)} keys` : "Every key"}, worst first. The charts below are those of the chosen key.`);
element("arrows").checked = view.chapters[0].model.width <= 100;
fill("aside", view.aside.length ? view.aside.map(({ title, lines, count: all }) => make("div", {}, make("h3", {}, title),
  make("table", {}, make("tbody", {}, lines.map((pair) => make("tr", {}, cells(pair))))),
  lines.length < all ? make("p", {}, `The first ${count(lines.length)} of ${count(all)}.`) : null)) : "Nothing: every record and every column was used whole.");
onChoice({ row: choose, all: (name) => ((reader[name] = true), show()) });
document.addEventListener("change", ({ target }) => {
  if (target.id === "key") reader.row = null;
  show();
});
keepDrawn(show);
