"""Settings from flags, `STREAMPCA_*` variables and a TOML file, in that order of precedence."""

import os
import re
from collections.abc import Callable
from dataclasses import Field, fields
from functools import wraps
from pathlib import Path
from typing import Any

import click

from streampca.core.errors import SettingError
from streampca.pipeline.settings import Settings, count_or_share, flag

PREFIX = "STREAMPCA_"
ENTRIES = {entry.name: entry for entry in fields(Settings)}
METAVARS = {int: "N", float: "X", count_or_share: "K"}
# Kubernetes sets these in every pod, for each Service named streampca or streampca-something.
SERVICE_VARIABLE = re.compile(
    r"\w+_(SERVICE_(HOST|PORT(_\w+)?)|PORT_\d+_(TCP|UDP|SCTP)(_PROTO|_PORT|_ADDR)?)=.*"
    r"|\w+_PORT=(tcp|udp|sctp)://.*"
)


def _unknown(name: str, place: str) -> SettingError:
    import difflib

    close = difflib.get_close_matches(name.lower(), ENTRIES, 1)
    return SettingError(
        f"{place} is not a setting" + (f": did you mean {close[0]}?" if close else "")
    )


def _names_a_service(variable: str) -> bool:
    return bool(SERVICE_VARIABLE.fullmatch(f"{variable}={os.environ.get(variable)}"))


def _read_config(context: click.Context, _: click.Parameter, path: str | None) -> None:
    for variable in os.environ:
        name = variable.removeprefix(PREFIX).lower()
        ours = variable.startswith(PREFIX) and not _names_a_service(variable)
        if ours and name not in (*ENTRIES, "config"):
            raise _unknown(name, variable)
    if not path:
        return
    import tomllib

    try:
        given = tomllib.loads(Path(path).read_text("utf-8-sig"))
    except ValueError as error:
        raise SettingError(f"{path}: {error}") from None
    context.default_map = {}
    for key, value in given.items():
        if not (entry := ENTRIES.get(key.replace("-", "_"))):
            raise _unknown(key, f"{key} in {path}")
        # As text, a value meets the same checks as its flag.
        values = [str(item) for item in value] if isinstance(value, list) else [str(value)]
        context.default_map[entry.name] = values if entry.default == () else str(value)


class _Setting(click.Option):
    """An option whose variable counts as not set where it holds a Service's address."""

    def resolve_envvar_value(self, ctx: click.Context) -> str | None:
        return None if _names_a_service(str(self.envvar)) else super().resolve_envvar_value(ctx)


class _Repeatable(_Setting):
    """In a variable, each value has a line of its own, since it may hold spaces."""

    def value_from_envvar(self, ctx: click.Context) -> Any:
        value = self.resolve_envvar_value(ctx)
        return value.splitlines() if value else None


def _option(entry: Field[Any]) -> Callable[[Any], Any]:
    about, long, repeatable = entry.metadata, flag(entry.name), entry.default == ()
    names = [long, entry.name, *filter(None, [about.get("short")])]
    common = {
        "help": about["help"],
        "envvar": PREFIX + entry.name.upper(),
        "default": entry.default,
    }
    if about["kind"] is bool:
        names[0] += f"/--no-{long[2:]}" if entry.default is None else ""
        return click.option(*names, is_flag=True, **common)
    kind = click.Choice(about["kind"]) if isinstance(about["kind"], tuple) else about["kind"]
    kind_of_option = _Repeatable if repeatable else _Setting
    return click.option(
        *names,
        type=kind,
        multiple=repeatable,
        metavar=METAVARS.get(kind),
        cls=kind_of_option,
        **common,
    )


def with_settings(*groups: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Gives a command the options of these groups or flags, gathered into `settings`."""
    entries = [
        entry
        for entry in ENTRIES.values()
        if {entry.metadata["group"], flag(entry.name)} & set(groups)
    ]

    def decorate(function: Callable[..., None]) -> Callable[..., None]:
        @wraps(function)
        def gathered(**arguments: Any) -> None:
            given = {entry.name: arguments.pop(entry.name) for entry in entries}
            for name in (entry.name for entry in entries if entry.metadata.get("split")):
                given[name] = tuple(
                    part.strip()
                    for value in given[name]
                    for part in value.split(",")
                    if part.strip()
                )
            function(settings=Settings(**given), **arguments)

        command: Callable[..., None] = gathered
        for entry in reversed(entries):
            command = _option(entry)(command)
        return click.option(
            "--config",
            metavar="FILE",
            envvar=PREFIX + "CONFIG",
            is_eager=True,
            expose_value=False,
            callback=_read_config,
            help="A TOML file of settings.",
        )(command)

    return decorate
