"""What `summary()` gives: a model's components as a table, for a terminal or a notebook."""

from collections.abc import Hashable, Sequence
from html import escape
from typing import Any, Self

from streampca.core.basis import Basis

SHOWN_COMPONENTS = 20
SHOWN_LOADINGS = 3
HEADINGS = ("", "variance", "share", "total", "leading loadings")


class Overview(list[dict[str, Any]]):
    """A record for each component, so `pandas.DataFrame` and `json.dumps` take it as it is.

    The keys are `component`, `variance`, `share`, `total` (the share so far) and `loadings`, which
    has the largest few by feature.
    """

    @classmethod
    def of(cls, basis: Basis, names: Sequence[Hashable]) -> Self:
        """Without `names`, there are no loadings."""
        shares = basis.variance_ratios
        totals = shares.cumsum()
        records = cls()
        for index, axis in enumerate(basis.components):
            leading = (-abs(axis)).argsort(kind="stable")[:SHOWN_LOADINGS] if names else ()
            record = {
                "component": f"pca{index}",
                "variance": float(basis.variances[index]),
                "share": float(shares[index]),
                "total": float(totals[index]),
                "loadings": {names[column]: float(axis[column]) for column in leading},
            }
            records.append(record)
        return records

    def __repr__(self) -> str:
        lines = ["{:7}{:>11}{:>8}{:>8}  {}".format(*row) for row in [HEADINGS, *self._cells()]]
        return "\n".join([*lines, *self._rest()])

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(repr(self))  # IPython would otherwise print a list

    def _repr_html_(self) -> str:
        head = "".join(f"<th>{heading}</th>" for heading in HEADINGS)
        rows = ("".join(f"<td>{escape(cell)}</td>" for cell in row) for row in self._cells())
        body = "".join(f"<tr>{row}</tr>" for row in rows)
        rest = "".join(f"<p>{line}</p>" for line in self._rest())
        return f"<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>{rest}"

    def _cells(self) -> list[tuple[str, ...]]:
        return [
            (
                record["component"],
                f"{record['variance']:.5g}",
                f"{record['share']:.1%}",
                f"{record['total']:.1%}",
                "  ".join(f"{v:+.2f} {_shown(n)}" for n, v in record["loadings"].items()),
            )
            for record in self[:SHOWN_COMPONENTS]
        ]

    def _rest(self) -> list[str]:
        more = len(self) - SHOWN_COMPONENTS
        return [f"... and {more} more"] if more > 0 else []


def _shown(name: Hashable) -> str:
    """Names come from users' data, and must not reach a terminal as control codes."""
    return str(name) if str(name).isprintable() else repr(name)
