// The charts of the live page and of the report.
"use strict";

// Where a finger may be the pointer, a drag over a chart must scroll the page.
const TOUCH = matchMedia("(any-pointer: coarse)").matches;

// Plotly reads tags in labels, so users' text is escaped on its way in.
const plain = (text) => text.replace(/[&<>%]/g, (character) => `&#${character.charCodeAt(0)};`);
const stamp = (seconds) => (seconds === null ? null : new Date(1000 * seconds).toISOString().slice(0, -1));
const along = (axis) => (axis === "time" ? stamp : (x) => x);
const axisFor = (axis) => (axis === "time" ? { type: "date", title: { text: "time (UTC)", standoff: 4 } } : { type: "linear", title: { text: axis }, exponentformat: "none", separatethousands: true });

// Cuts long names short around the place where each differs from the one most like it.
function shortened(names, most = 22) {
  const short = names.map((name, i) => {
    if (name.length <= most) return name;
    const shared = Math.max(0, ...names.map((other, j) => {
      let length = 0;
      while (j !== i && length < name.length && name[length] === other[length]) length += 1;
      return length;
    }));
    if (shared < most - 4) return `${name.slice(0, most - 1)}…`;
    const start = Math.min(shared - 6, name.length - (most - 6)), end = start + most - 6;
    return `${name.slice(0, 5)}…${name.slice(start, end)}${end < name.length ? "…" : ""}`;
  });
  return short.map((text, i) => plain(short.indexOf(text) === short.lastIndexOf(text) ? text : names[i]));
}

function draw(id, traces, { xaxis = {}, yaxis = {}, ...layout } = {}, onPoint = null) {
  const chart = element(id), axis = { gridcolor: paint("grid"), zeroline: false, automargin: true, fixedrange: TOUCH };
  if (!chart.clientWidth) return;
  Plotly.react(chart, traces, {
    width: chart.clientWidth,
    height: chart.clientHeight,
    margin: { l: 56, r: 14, t: layout.showlegend ? 28 : 10, b: 44 },
    font: { family: "system-ui, sans-serif", size: 11, color: paint("muted") },
    paper_bgcolor: paint("card"),
    plot_bgcolor: paint("card"),
    showlegend: false,
    legend: { orientation: "h", y: 1.02, yanchor: "bottom" },
    dragmode: TOUCH ? false : "zoom",
    hovermode: "closest",
    uirevision: true, // a redraw keeps the reader's zoom
    xaxis: { ...axis, tickangle: 0, nticks: Math.max(Math.floor(chart.clientWidth / 110), 4), ...xaxis },
    yaxis: { ...axis, ...yaxis },
    ...layout,
  }, { displayModeBar: false, showTips: false });
  chart.removeAllListeners?.("plotly_click");
  if (onPoint) chart.on("plotly_click", ({ points: [point] }) => point.customdata !== undefined && onPoint(point.customdata));
}

const line = (x, y, name, color, width = 1.5) => ({ x, y, name, mode: x.length > 1 ? "lines" : "markers", line: { color: paint(color), width }, marker: { color: paint(color) } });
const band = (x0, x1, color) => ({ type: "rect", yref: "paper", x0, x1, y0: 0, y1: 1, layer: "below", fillcolor: paint(color), opacity: 0.18, line: { color: paint(color), width: 1 } });
const alarmMarker = (size) => ({ color: paint("bad"), symbol: "diamond", size });

function anomalyChart(id, traces, { shapes = [], ...layout }, onPoint) {
  const shown = traces.map((trace) => ({ ...trace, y: trace.y.map((y) => y && Math.min(Math.max(y, 1e-3), 1e9)) }));
  const logs = [...shown.flatMap((trace) => trace.y).filter(Boolean), 0.5, 2].map(Math.log10);
  const low = Math.min(...logs), high = Math.max(...logs);
  draw(id, shown, {
    yaxis: { type: "log", dtick: high - low > 2 ? Math.ceil((high - low) / 6) : "D2", range: [low - 0.1, high + 0.2], title: { text: "times the limit" }, minorloglabels: "complete" },
    shapes: [...shapes, { type: "line", xref: "paper", x0: 0, x1: 1, y0: 1, y1: 1, line: { color: paint("bad"), width: 1, dash: "dash" } }],
    annotations: [{ text: "limit", xref: "paper", x: 0, y: 0, xanchor: "left", yanchor: "bottom", showarrow: false, font: { color: paint("bad") } }],
    ...layout,
  }, onPoint);
}

function varianceChart(id, model) {
  const x = model.ratios.map((_, i) => i), cut = model.k < x.length;
  let sum = 0;
  draw(id, [
    { x, y: model.ratios, type: "bar", name: "each", marker: { color: x.map((i) => paint(i < model.k ? "blue" : "faint")) } },
    { ...line(x, model.ratios.map((share) => (sum += share)), "running total", "ink"), mode: "lines+markers", marker: { size: 4 } },
  ], {
    xaxis: { title: { text: model.k > x.length ? `the first ${x.length} of ${model.k} components` : "component" }, dtick: Math.ceil(x.length / 12) },
    yaxis: { tickformat: ".0%", hoverformat: ".1%", range: [0, 1.05] },
    shapes: cut ? [{ type: "line", yref: "paper", x0: model.k - 0.5, x1: model.k - 0.5, y0: 0, y1: 1, line: { color: paint("ink"), width: 1, dash: "dot" } }] : [],
    annotations: cut ? [{ text: `k = ${model.k}`, x: model.k - 0.5, y: 0.5, xanchor: "left", showarrow: false }] : [],
  });
}

// A cloud is { axes, titles, colors, alarms }, where the others have an entry for each point of an axis.
function scoreChart(id, cloud, { traces = [], texts = null, ...layout } = {}, onPoint = null) {
  const [x, y] = cloud.axes, all = x.map((_, i) => i), size = x.length > 500 ? 5 : 7;
  const trace = (name, points, marker) => ({
    name, mode: "markers", x: points.map((i) => x[i]), y: points.map((i) => y[i]), customdata: points,
    text: texts && points.map((i) => plain(texts[i])), hoverinfo: texts ? "text" : "x+y",
    marker: { ...marker, color: points.map((i) => cloud.colors[i]) },
  });
  draw(id, [
    trace("normal", all.filter((i) => !cloud.alarms[i]), { size, opacity: 0.7, line: { width: 0 } }),
    trace("alarm", all.filter((i) => cloud.alarms[i]), { ...alarmMarker(size + 3), opacity: 1, line: { color: paint("ink"), width: 1 } }),
    ...traces,
  ], { xaxis: { title: { text: cloud.titles[0] } }, yaxis: { title: { text: cloud.titles[1] } }, ...layout }, onPoint);
}

// Three axes, on a plain canvas: unlike WebGL it prints, and every browser has it.
function solidChart(id, cloud, onPoint = null) {
  const holder = element(id), canvas = holder.querySelector("canvas") ?? holder.appendChild(make("canvas", { role: "img" }));
  const turn = (holder.turn ??= { yaw: -0.6, pitch: 0.35 }), width = holder.clientWidth, height = holder.clientHeight;
  const ranges = cloud.axes.map((values) => [Math.min(...values), Math.max(...values)]);
  const points = cloud.axes[0].map((_, i) => ranges.map(([low, high], a) => (high > low ? (2 * (cloud.axes[a][i] - low)) / (high - low) - 1 : 0)));
  const scale = Math.min(width, height) / 3.6, density = Math.max(devicePixelRatio, 2);
  const project = ([x, y, z]) => {
    const across = x * Math.cos(turn.yaw) - y * Math.sin(turn.yaw), deep = x * Math.sin(turn.yaw) + y * Math.cos(turn.yaw);
    return [width / 2 + scale * across, height / 2 - scale * (z * Math.cos(turn.pitch) + deep * Math.sin(turn.pitch)), deep * Math.cos(turn.pitch) - z * Math.sin(turn.pitch)];
  };
  let placed = [];
  function render() {
    Object.assign(canvas, { width: width * density, height: height * density });
    const pen = canvas.getContext("2d"), ink = paint("ink");
    const path = (corners) => (pen.beginPath(), corners.forEach(([x, y]) => pen.lineTo(x, y)), pen.closePath());
    pen.scale(density, density);
    const labels = cloud.titles.map((title, a) => {
      const edges = [[-1, -1], [-1, 1], [1, -1], [1, 1]].map((rest) => [-1, 1, 0].map((at) => project(rest.toSpliced(a, 0, at))));
      pen.strokeStyle = paint("line");
      for (const edge of edges) path(edge), pen.stroke();
      const outward = (edge) => (a === 2 ? -edge[2][0] : edge[2][1]);
      const edge = edges.reduce((best, other) => (outward(other) > outward(best) ? other : best));
      pen.strokeStyle = paint("muted");
      path(edge), pen.stroke();
      return { title, from: edge[0], to: edge[1], middle: edge[2] };
    });
    placed = points.map((point, i) => [...project(point), i]).sort((p, q) => cloud.alarms[p[3]] - cloud.alarms[q[3]] || q[2] - p[2]);
    const radius = points.length > 500 ? 2 : 3, reach = radius + 2;
    pen.strokeStyle = ink;
    for (const [x, y, , i] of placed) {
      pen.fillStyle = cloud.colors[i];
      pen.globalAlpha = cloud.alarms[i] ? 1 : 0.7;
      if (cloud.alarms[i]) path([[x - reach, y], [x, y - reach], [x + reach, y], [x, y + reach]]), pen.stroke();
      else pen.beginPath(), pen.arc(x, y, radius, 0, 7);
      pen.fill();
    }
    Object.assign(pen, { globalAlpha: 1, fillStyle: paint("muted"), font: "11px system-ui, sans-serif", textAlign: "center" });
    labels.forEach(({ title, from, to, middle }, a) => {
      const back = a < 2 && to[0] < from[0], [start, end] = back ? [to, from] : [from, to];
      pen.save();
      pen.translate(middle[0], middle[1]);
      pen.rotate(Math.atan2(end[1] - start[1], end[0] - start[0]));
      pen.fillText(back ? `← ${title}` : `${title} →`, 0, a === 2 ? -7 : 15);
      pen.restore();
    });
  }
  canvas.ariaLabel = cloud.titles.join(", ");
  canvas.onpointerdown = (event) => (holder.grip = { x: event.clientX, y: event.clientY, moved: 0 });
  canvas.onpointermove = (event) => {
    const { grip } = holder;
    if (!grip || !event.buttons) return;
    const dx = event.clientX - grip.x, dy = event.pointerType === "touch" ? 0 : event.clientY - grip.y;
    turn.yaw += dx / 100;
    turn.pitch = Math.min(Math.max(turn.pitch + dy / 100, 0), 1.4);
    holder.grip = { x: event.clientX, y: event.clientY, moved: grip.moved + Math.hypot(dx, dy) };
    render();
  };
  canvas.onclick = (event) => {
    const away = ([x, y]) => Math.hypot(x - event.offsetX, y - event.offsetY);
    const [nearest] = placed.toSorted((p, q) => away(p) - away(q));
    if (onPoint && !(holder.grip?.moved > 4) && away(nearest) < 12) onPoint(nearest[3]);
  };
  render();
}
