"use strict";

const IDLE_SECONDS = 10;
const BEHIND_SECONDS = 30;

const clock = (seconds) => new Date(1000 * seconds).toLocaleTimeString("en-GB");
const span = (seconds) => (seconds < 90 ? `${Math.round(seconds)} s` : seconds < 5400 ? `${Math.round(seconds / 60)} min` : `${Math.round(seconds / 3600)} h`);

function setStatus(state, headline, detail) {
  const status = element("status");
  status.dataset.state = state;
  status.replaceChildren();
  add(status, "strong", headline);
  add(status, "span", ` ${detail}`);
}

// Rows a second, over about the five seconds before a trace.
function rate(traces, index, now = traces[index].time) {
  const last = traces[index];
  let first = index;
  while (first > 0 && now - traces[first].time < 5) first -= 1;
  return now > traces[first].time ? (last.rows - traces[first].rows) / (now - traces[first].time) : 0;
}

function showStatus(state, speed) {
  const open = state.episodes.find((episode) => episode.end === null);
  const quiet = state.traces.length ? state.now - state.traces.at(-1).time : Infinity;
  const moved = state.moved.length ? ` Constant until now, and moving: ${state.moved.slice(0, 5).join(", ")}.` : "";
  if (state.stuck) setStatus("stuck", "Stuck.", "The worker has stopped turning.");
  else if (!state.ready) setStatus("idle", "Not connected to its source.", "The worker keeps trying.");
  else if (open) setStatus("alarm", `Alarm: look at ${open.features[0]}.`, `${count(open.alarms)} rows over the limit${open.where ? ` in ${open.where}` : ""}.`);
  else if (quiet > IDLE_SECONDS) setStatus("idle", "Idle.", state.traces.length ? `No row for ${span(quiet)}.` : "Waiting for the first rows.");
  else if (state.model?.warming) setStatus("warming", "Warming up.", `${count(state.rows)} rows so far; the model is provisional.`);
  else if (state.lag > BEHIND_SECONDS * speed) setStatus("behind", "Behind.", `${count(state.lag)} records are waiting.${moved}`);
  else setStatus("normal", "Normal.", `Keeping up, and no sustained alarm.${moved}`);
}

function showEpisodes(episodes) {
  element("episodes-note").textContent = episodes.length ? "Sustained alarms, newest first." : "No sustained alarm so far.";
  element("episodes").replaceChildren();
  for (const episode of episodes) {
    const row = add(element("episodes"), "tr");
    const fate = episode.end === null ? ", going on" : episode.accepted ? ", now normal" : "";
    row.className = episode.end === null ? "open" : "";
    add(row, "td", episode.start_time === null ? `row ${count(episode.start)}` : clock(episode.start_time));
    add(row, "td", count(episode.alarms) + fate);
    const blame = add(row, "td");
    add(blame, "strong", episode.features[0]);
    add(blame, "span", episode.features.slice(1).map((name) => `, ${name}`).join("") + (episode.where ? ` (${episode.where})` : ""));
  }
}

function show(state) {
  const traces = state.traces.map(([time, rows, typical, highest, lag, drift]) => ({ time, rows, typical, highest, lag, drift }));
  const { model } = state, series = (name) => traces.map((trace) => trace[name]);
  const speed = traces.length ? rate(traces, traces.length - 1, state.now) : 0;
  const x = traces.map((trace) => new Date(1000 * trace.time)), xaxis = { type: "date", tickformat: "%H:%M:%S", nticks: 5 };
  element("title").textContent = state.title;
  element("note").textContent = state.note;
  showStatus({ ...state, traces }, speed);
  showEpisodes(state.episodes);
  showTiles([
    ["Records a second", count(speed), `${count(state.outcomes.emitted)} emitted`],
    ["Lag", state.lag === null ? "–" : count(state.lag), state.lag === null ? "not reading Kafka" : "records waiting"],
    ["Rejected", count(state.outcomes.rejected), `${count(state.outcomes.skipped)} skipped`],
    ["Alarms", count(state.alarms), `${percent(state.alarms / (state.rows || 1))} of rows`],
    ["Explained", model ? percent(model.explained) : "–", model ? `${model.k} components, ${count(model.width)} features` : "no one model"],
    ["Model", model ? `#${model.id}` : "–", model?.solved ? `solved ${span(state.now - model.solved)} ago` : ""],
  ]);
  anomalyChart("anomaly", x, series("highest"), series("typical"), xaxis);
  scoreCharts("flat", "solid", state.points);
  draw("flow", [
    { x, y: traces.map((_, i) => (i ? rate(traces, i) : null)), name: "records a second", mode: "lines", line: { color: BLUE } },
    ...(state.lag === null ? [] : [{ x, y: series("lag"), name: "lag", yaxis: "y2", mode: "lines", line: { color: "#e58a1f" } }]),
  ], { showlegend: true, xaxis, yaxis: { rangemode: "tozero" }, yaxis2: { overlaying: "y", side: "right", rangemode: "tozero", showgrid: false, automargin: true } });
  for (const id of ["loadings", "variance", "drift"]) element(id).parentElement.hidden = !model;
  if (model) {
    varianceChart("variance", model);
    loadingsChart("loadings", model);
    draw("drift", [{ x, y: series("drift"), mode: "lines", line: { color: BLUE, shape: "hv" } }],
      { xaxis, yaxis: { ticksuffix: "°", range: [0, Math.max(10, ...series("drift")) * 1.1] } });
  }
}

async function poll() {
  try {
    const answer = document.hidden ? null : await fetch("state.json", { cache: "no-store", signal: AbortSignal.timeout(5000) });
    const state = await answer?.json();
    if (state) queueMicrotask(() => show(state)); // outside this try: a fault in drawing is no lost connection
  } catch {
    setStatus("disconnected", "Disconnected.", "The worker does not answer; what is shown is old.");
  }
  setTimeout(poll, 1000);
}

poll();
