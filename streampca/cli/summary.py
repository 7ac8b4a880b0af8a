"""A model, described for a person or for a script."""

import json
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from streampca.core.basis import Basis
    from streampca.core.model import Model
    from streampca.pipeline.lane import Lane

SHOWN_KEYS = 50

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
        describe_model(lane.model, as_json, **own, **more)
        return
    keys = sorted(map(_key_facts, lanes), key=lambda f: (f["state"] != "alarm", f["key"] or ""))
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


def _key_facts(lane: "Lane") -> dict[str, Any]:
    episodes = lane.stream.tracker.episodes
    return {
        "key": lane.key,
        "state": "alarm" if episodes.current else lane.stream.trainer.phase.value,
        "n_samples": lane.model.n_samples,
        "features": len(lane.model.names),
        "episodes": episodes.total,
    }
