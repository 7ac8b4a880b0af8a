"""A model, described for a person or for a script."""

import json
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from streampca.core.basis import Basis
    from streampca.core.model import Model
    from streampca.pipeline.events import Event
    from streampca.pipeline.lane import Lane

SHOWN_KEYS = 50
SHOWN_EPISODES = 10

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, for scripts.")


def printable(text: str) -> str:
    """Names come from users' data, and must not reach a terminal as control codes."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def describe(
    basis: "Basis", names: list[str], arguments: dict[str, Any], as_json: bool, **more: Any
) -> None:
    from streampca.core.overview import Overview

    ratios, width = basis.variance_ratios, len(names)
    if as_json:
        facts = {
            "n_samples": basis.n_samples,
            "features": names,
            "n_components": len(ratios),
            "explained_variance": basis.variances.tolist(),
            "explained_variance_ratio": ratios.tolist(),
            "model": basis.id,
            "error_bound": basis.error_bound,
            "options": arguments,
        }
        click.echo(json.dumps(facts | more))
        return
    scaling = "standardized" if arguments["standardize"] else "not standardized"
    click.echo(f"{basis.n_samples:,} rows, {width:,} features, {scaling}")
    click.echo(f"{len(ratios)} components explain {ratios.sum():.1%} of the variance\n")
    has_loadings = basis.components.shape[1] == width
    click.echo(repr(Overview.of(basis, list(map(printable, names)) if has_loadings else ())))
    if basis.error_bound:
        click.echo(f"\nrank-k SVD: each variance is low by at most {basis.error_bound:.3g}")


def describe_model(model: "Model", as_json: bool, **more: Any) -> None:
    from streampca.pipeline.blueprint import shown_names

    describe(model.learner.basis(), shown_names(model), model.arguments(), as_json, **more)


def describe_lanes(lanes: list["Lane"], only_one: bool, as_json: bool, **more: Any) -> None:
    """One lane in full, or a line for each key of a fleet, with those in an episode first."""
    if only_one:
        (lane,) = lanes
        own = {"counters": sorted(lane.counters)} | ({"key": lane.key} if lane.key else {})
        episodes = _episodes(lane)
        describe_model(lane.model, as_json, **own, episodes=[e.facts() for e in episodes], **more)
        if not as_json:
            _list_episodes(episodes[-SHOWN_EPISODES:], "Latest")
        return
    lanes = sorted(lanes, key=lambda n: (not n.stream.tracker.episodes.ongoing, n.key or ""))
    keys = list(map(_key_facts, lanes))
    if as_json:
        click.echo(json.dumps({"keys": keys} | more))
        return
    click.echo(f"{len(keys):,} keys; inspect --key KEY describes one\n")
    click.echo(f"{'state':12}{'rows':>12}{'features':>10}{'episodes':>10}  key")
    for facts in keys[:SHOWN_KEYS]:
        figures = f"{facts['n_samples']:>12,}{facts['features']:>10,}{facts['episodes']:>10,}"
        click.echo(f"{facts['state']:12}{figures}  {printable(facts['key'] or '(no key)')}")
    if len(keys) > SHOWN_KEYS:
        click.echo(f"... and {len(keys) - SHOWN_KEYS:,} more, which --json lists")
    ongoing = [e for lane in lanes for e in _episodes(lane) if e.event == "opened"]
    _list_episodes(ongoing[:SHOWN_KEYS], "Open")


def _episodes(lane: "Lane") -> list["Event"]:
    from streampca.observe.ledger import latest_event

    episodes = lane.stream.tracker.episodes.recent
    return [latest_event(lane.key, episode, lane.counters) for episode in episodes]


def _list_episodes(episodes: list["Event"], heading: str) -> None:
    """Each with the id that `judge` takes."""
    from streampca.observe import wording
    from streampca.observe.ledger import Told

    if episodes:
        click.echo(f"\n{heading} episodes:")
    for event in episodes:
        line = wording.episode(Told.of(event), "open")
        verdict = f", judged {event.episode.verdict}" if event.episode.verdict else ""
        story = f"{line['title']} from {line['began']}, {line['fate']}{verdict}"
        click.echo(printable(f"{event.id}  {story}"))
        for reading in line["readings"]:
            click.echo(printable(f"    {reading['name']} {reading['text']}"))


def _state(lane: "Lane") -> str:
    episode = lane.stream.tracker.episodes.current
    if not episode:
        return lane.stream.trainer.phase.value
    return "alarm" if episode.kind == "anomaly" else episode.kind


def _key_facts(lane: "Lane") -> dict[str, Any]:
    episodes = lane.stream.tracker.episodes
    return {
        "key": lane.key,
        "state": _state(lane),
        "n_samples": lane.model.n_samples,
        "features": len(lane.model.names),
        "episodes": episodes.total,
    }
