"""A model, described for a person or for a script."""

import json
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from streampca.core.basis import Basis

SHOWN_COMPONENTS = 20
SHOWN_LOADINGS = 3

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, for scripts.")


def printable(text: str) -> str:
    """Names come from users' data, and must not reach a terminal as control codes."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def describe(
    basis: "Basis", names: list[str], arguments: dict[str, Any], as_json: bool, **more: Any
) -> None:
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
    click.echo(f"{'':7}{'variance':>11}{'share':>8}{'total':>8}  leading loadings")
    for index, (variance, share, total) in enumerate(
        zip(basis.variances[:SHOWN_COMPONENTS], ratios, ratios.cumsum(), strict=False)
    ):
        axis = basis.components[index]
        leading = (-abs(axis)).argsort(kind="stable")[:SHOWN_LOADINGS] if len(axis) == width else ()
        loadings = "  ".join(
            f"{axis[column]:+.2f} {printable(names[column])}" for column in leading
        )
        click.echo(f"pca{index:<4}{variance:>11.5g}{share:>8.1%}{total:>8.1%}  {loadings}")
    if len(ratios) > SHOWN_COMPONENTS:
        click.echo(f"... and {len(ratios) - SHOWN_COMPONENTS} more, which --json lists")
    if basis.error_bound:
        click.echo(f"\nrank-k SVD: each variance is low by at most {basis.error_bound:.3g}")
