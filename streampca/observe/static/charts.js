// The charts of the live page and of the report.
"use strict";

const BLUE = "#2f6fd0", RED = "#c62d2d", GREY = "#b9c1cd", INK = "#1c2430";
const PALETTE = ["#2f6fd0", "#e58a1f", "#2a9d6a", "#9159c9", "#d2527f", "#1fa6b8", "#8c6d46", "#7d8a1e", "#44506b", "#9aa3b0"];

const element = (id) => document.getElementById(id);
const count = (n) => Math.round(n).toLocaleString("en");
const percent = (share) => `${(100 * share).toFixed(1)}%`;

// Plotly reads tags in labels, so users' text is escaped on its way in.
function label(text, most = 24) {
  const short = text.length > most ? `${text.slice(0, most - 1)}…` : text;
  return short.replace(/[&<>%]/g, (character) => `&#${character.charCodeAt(0)};`);
}

function add(parent, tag, text = "") {
  const child = parent.appendChild(document.createElement(tag));
  child.textContent = text;
  return child;
}

function showTiles(tiles) {
  element("tiles").replaceChildren();
  for (const [name, value, detail] of tiles) {
    const tile = add(element("tiles"), "div");
    add(tile, "dt", name);
    add(tile, "dd", value);
    add(tile, "small", detail);
  }
}

function draw(id, traces, { xaxis = {}, yaxis = {}, ...layout } = {}) {
  const axis = { gridcolor: "#eef1f5", zeroline: false, automargin: true };
  Plotly.react(id, traces, {
    margin: { l: 10, r: 10, t: 10, b: 10 },
    font: { family: "system-ui, sans-serif", size: 11, color: "#5d6878" },
    showlegend: false,
    legend: { orientation: "h", y: 1.02, yanchor: "bottom" },
    uirevision: true, // a redraw keeps the reader's zoom and camera
    xaxis: { ...axis, ...xaxis },
    yaxis: { ...axis, ...yaxis },
    ...layout,
  }, { responsive: true, displayModeBar: false });
}

function anomalyChart(id, x, highest, typical, xaxis) {
  const over = highest.flatMap((value, i) => (value > 1 ? [i] : []));
  const shown = (values) => values.map((value) => Math.min(Math.max(value, 1e-3), 1e6));
  const y = shown(highest), logs = [...y, ...shown(typical ?? []), 0.5, 2].map(Math.log10);
  draw(id, [
    { x, y, name: "highest", mode: "lines", line: { color: typical ? GREY : BLUE, width: 1 } },
    ...(typical ? [{ x, y: shown(typical), name: "typical", mode: "lines", line: { color: BLUE, width: 1.5 } }] : []),
    { x: over.map((i) => x[i]), y: over.map((i) => y[i]), name: "alarm", mode: "markers", marker: { color: RED, size: 5 } },
  ], {
    showlegend: Boolean(typical),
    xaxis,
    yaxis: { type: "log", dtick: 1, range: [Math.min(...logs) - 0.1, Math.max(...logs) + 0.2] },
    shapes: [{ type: "line", xref: "paper", x0: 0, x1: 1, y0: 1, y1: 1, line: { color: RED, width: 1, dash: "dash" } }],
    annotations: [{ text: "limit", xref: "paper", x: 0, y: 0, xanchor: "left", yanchor: "bottom", showarrow: false, font: { color: RED } }],
  });
}

function varianceChart(id, model) {
  const x = model.ratios.map((_, i) => i);
  let sum = 0;
  const kept = model.k < model.ratios.length;
  draw(id, [
    { x, y: model.ratios, type: "bar", name: "each", marker: { color: x.map((i) => (i < model.k ? BLUE : GREY)) } },
    { x, y: model.ratios.map((share) => (sum += share)), name: "cumulative", mode: "lines+markers", line: { color: INK, width: 1.5 }, marker: { size: 4 } },
  ], {
    xaxis: { title: { text: "component" }, dtick: Math.ceil(x.length / 12) },
    yaxis: { tickformat: ".0%", hoverformat: ".1%", range: [0, 1.05] },
    shapes: kept ? [{ type: "line", yref: "paper", x0: model.k - 0.5, x1: model.k - 0.5, y0: 0, y1: 1, line: { color: INK, width: 1, dash: "dot" } }] : [],
    annotations: kept ? [{ text: `k = ${model.k}`, x: model.k - 0.5, y: 0.5, xanchor: "left", showarrow: false }] : [],
  });
}

function loadingsChart(id, model) {
  const rows = model.features.map((_, i) => i);
  draw(id, [{
    z: model.loadings, y: rows, x: model.loadings[0].map((_, i) => `pca${i}`),
    type: "heatmap", zmin: -1, zmax: 1, xgap: 1, ygap: 1,
    colorscale: [[0, "#c9741a"], [0.5, "#f7f7f7"], [1, "#1f5cb8"]],
    colorbar: { thickness: 8, outlinewidth: 0 },
    hovertemplate: "%{x}: %{z}<extra></extra>",
  }], { yaxis: { autorange: "reversed", tickvals: rows, ticktext: model.features.map((name) => label(name)) } });
}

// A point is [anomaly, score, score, score], with fewer scores if there are fewer components.
function scoreGroups(points, color) {
  if (color?.numbers) {
    const colorbar = { title: { text: label(color.name, 12) }, thickness: 8, outlinewidth: 0 };
    return [{ points, marker: { color: color.numbers, colorscale: "Viridis", colorbar } }];
  }
  if (color) {
    return [...new Set(color.labels)].sort().map((name, i) => ({
      name: label(name), points: points.filter((_, row) => color.labels[row] === name), marker: { color: PALETTE[i] },
    }));
  }
  return [
    { name: "normal", points: points.filter((point) => point[0] <= 1), marker: { color: BLUE, opacity: 0.45 } },
    { name: "alarm", points: points.filter((point) => point[0] > 1), marker: { color: RED, symbol: "diamond" } },
  ];
}

function scoreCharts(flat, solid, points, color) {
  const groups = scoreGroups(points, color);
  const column = (group, i) => group.points.map((point) => point[i] ?? 0);
  const trace = (group, size) => ({
    x: column(group, 1), y: column(group, 2), name: group.name, mode: "markers", marker: { size, ...group.marker },
  });
  const title = (i) => ({ title: { text: `pca${i}` } });
  draw(flat, groups.map((group) => trace(group, 5)), { showlegend: groups.length > 1, xaxis: title(0), yaxis: title(1) });
  const deep = points.some((point) => point.length > 3);
  element(solid).parentElement.hidden = !deep;
  if (deep) {
    draw(solid, groups.map((group) => ({ ...trace(group, 2.5), z: column(group, 3), type: "scatter3d" })), {
      margin: { l: 0, r: 0, t: 0, b: 0 },
      scene: { xaxis: title(0), yaxis: title(1), zaxis: title(2), aspectmode: "cube", camera: { eye: { x: 1.5, y: 1.5, z: 0.8 }, center: { z: -0.2 } } },
    });
  }
}
