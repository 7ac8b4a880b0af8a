// Lays out what the worker says. The only words decided here are those for a worker that is gone.
"use strict";

const HIDDEN_SECONDS = 5, RATE_SECONDS = 5;
const DISCONNECTED = { state: "disconnected", tone: "neutral", headline: "Disconnected.", detail: "The worker does not answer; what is shown is old." };
const choice = {};
let state = null, timer = null, asked = 0;

// Shows or hides the section that a chart is in, and says which.
const offer = (id, shown) => !(element(id).closest("section").hidden = !shown);

// Unlike the other text, this changes even while it is selected: it must never be stale.
function showStatus(findings) {
  Object.assign(element("status").dataset, { state: findings[0].state, tone: findings[0].tone });
  patch(element("status"), findings.map(({ headline, detail }) => make("div", {}, make("strong", {}, headline), " ", detail)));
}

function showBeats({ time = [], rows, typical = [], highest = [], lag = [], drift = [] }) {
  const x = time.map(stamp), xaxis = axisFor("time"), over = highest.flatMap((value, i) => (value > 1 ? [i] : []));
  anomalyChart("anomaly", [
    line(x, highest, "highest", "faint", 1), line(x, typical, "typical", "blue"),
    { x: over.map((i) => x[i]), y: over.map((i) => highest[i]), name: "alarm", mode: "markers", marker: alarmMarker(5) },
  ], { showlegend: true, xaxis });
  let first = 0;
  const rates = time.map((now, i) => {
    while (now - time[first + 1] >= RATE_SECONDS && first + 1 < i) first += 1;
    return i ? (rows[i] - rows[first]) / (now - time[first]) : null;
  });
  const lagging = lag.some((value) => value !== null);
  draw("flow", [line(x, rates, "rows a second", "blue"), ...(lagging ? [{ ...line(x, lag, "lag", "amber"), yaxis: "y2" }] : [])], {
    showlegend: true, xaxis, yaxis: { rangemode: "tozero" },
    yaxis2: { overlaying: "y", side: "right", rangemode: "tozero", showgrid: false, automargin: true, fixedrange: TOUCH },
  });
  if (offer("drift", state.drifts)) draw("drift", [line(x, drift, "drift", "blue")], { xaxis, yaxis: { ticksuffix: "°", range: [0, Math.max(10, ...drift) * 1.1] } });
}

function showEpisode(episode) {
  if (!offer("traces", episode)) return;
  const traces = episode.x ? [...episode.traces, [null, episode.anomaly]] : [], holder = element("traces");
  fill("episode-title", `${episode.title}${episode.owner && ` in ${episode.owner}`}, from ${episode.began}; ${episode.fate}`);
  fill("episode-note", episode.note, " ", button("Close", "episode", ""));
  while (holder.children.length > traces.length) holder.lastChild.remove();
  for (let i = holder.children.length; i < traces.length; i += 1) holder.append(make("div", {}, make("h3", { id: `trace-title${i}` }), make("div", { id: `trace${i}`, class: "chart low" })));
  traces.forEach(([name, values], i) => {
    const at = along(episode.axis), x = episode.x.map(at), reading = episode.readings.find((each) => each.name === name);
    const shapes = [band(at(Math.max(episode.from, episode.x[0])), at(episode.to ?? episode.x.at(-1)), "bad")];
    fill(`trace-title${i}`, name === null ? "Anomaly" : `${name} ${reading?.text ?? ""}`);
    (name === null ? anomalyChart : draw)(`trace${i}`, [line(x, values, "", "blue")], { xaxis: axisFor(episode.axis), shapes, uirevision: episode.id });
  });
}

function showFleet({ keys, rows }) {
  element("fleet").hidden = element("key").hidden = !keys;
  if (!keys) return;
  const named = (key) => key || "(no key, or past the limit)";
  fill("keys-note", keys.note);
  fill("keys", table(["Key", "State", "Anomaly", "Last row"], keys.lines.map((each) => make("tr", { class: each.open ? "open" : null }, cells([button(named(each.key), "key", each.key), each.state, each.anomaly, each.last])))));
  fill("key-title", "key" in choice ? named(choice.key) : "One key");
  fill("key-note", !("key" in choice) ? "Choose a key to see its charts." : rows ? `Its latest ${count(rows.x.length)} rows. The scores and loadings below are its own.` : "This worker has had no row of it.");
  element("key-anomaly").hidden = !rows;
  if (rows) anomalyChart("key-anomaly", [line(rows.x.map(along(rows.axis)), rows.anomaly, "anomaly", "blue")], { xaxis: axisFor(rows.axis), uirevision: `key ${choice.key}` });
}

function showModel({ rows, model }) {
  const axes = rows && model ? rows.scores.slice(0, model.ratios.length) : [], [blue, red] = [paint("blue"), paint("bad")];
  const cloud = { axes, titles: axes.map((_, i) => componentName(model, i)), alarms: rows?.alarms, colors: rows?.alarms.map((alarm) => (alarm ? red : blue)) };
  if (offer("solid", axes.length > 2)) solidChart("solid", cloud);
  if (offer("flat", axes.length)) {
    fill("flat-note", `The latest ${count(axes[0].length)} rows; diamonds are alarms.`, axes.length < 3 ? ` The model keeps only ${axes.length > 1 ? "two components" : "one component"}.` : "");
    scoreChart("flat", axes.length > 1 ? cloud : { ...cloud, axes: [axes[0].map((_, i) => i), axes[0]], titles: ["order of arrival", cloud.titles[0]] });
  }
  if (offer("variance", model)) varianceChart("variance", model);
  if (offer("loadings", model)) showLoadings(model);
}

function show() {
  if (!state) return;
  fill("title", state.title);
  fill("note", state.note);
  showTiles(state.tiles);
  fill("episodes-note", state.episodes_note);
  fill("episodes", state.episodes.length ? table(EPISODE_HEADS, episodeRows(state.episodes, true)) : null);
  showEpisode(state.episode);
  showFleet(state);
  showBeats(state.beats);
  showModel(state);
}

// A hidden tab goes on asking, for the sake of its title, but draws nothing.
async function poll() {
  const turn = (asked += 1);
  clearTimeout(timer);
  const answer = await fetch(`state.json?${new URLSearchParams(choice)}`, { cache: "no-store", signal: AbortSignal.timeout(10_000) })
    .then((response) => response.json()).catch(() => null);
  if (turn !== asked) return;
  timer = setTimeout(poll, 1000 * Math.max(answer?.pause ?? 1, document.hidden ? HIDDEN_SECONDS : 0));
  showStatus(answer?.findings ?? [DISCONNECTED]);
  document.title = answer?.tab ?? "Disconnected · streampca";
  state = answer ?? state;
  if (answer && !document.hidden) show();
}

async function choose(name, value, section) {
  choice[name] = value;
  getSelection().removeAllRanges();
  await poll();
  element(section).scrollIntoView({ block: "nearest" });
}

onChoice({ episode: (id) => choose("episode", id, "episode"), key: (key) => choose("key", key, "key") });
element("search").addEventListener("input", ({ target }) => ((choice.search = target.value), poll()));
element("component").addEventListener("change", show);
document.addEventListener("visibilitychange", poll);
keepDrawn(show);
poll();
