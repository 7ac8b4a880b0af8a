"""Signs in the first records that the input should be read with a flag that was not given."""

import re
import shlex
from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np

from streampca.core.errors import SettingError
from streampca.core.rows import Array, too_large
from streampca.pipeline.census import ID, MOST, Census, Field
from streampca.pipeline.dates import DATE, patterns
from streampca.pipeline.labels import Labels
from streampca.pipeline.schema import Schema
from streampca.pipeline.times import seconds_of

# Fewer records show too little of how their values are spread.
FEWEST_RECORDS = 20
MOST_FIELDS = 30  # of each kind that are looked at
# Among so few records, such a name is enough to show what a lone number is.
SERIES_NAME = re.compile(
    r"(.*\.)?(_field|(tag|metric|sensor|series|signal|channel)([_ ]?(name|id|path))?)", re.I
)


def check_one_number(census: Census, schema: Schema, others: Sequence[str]) -> list[str]:
    """Refuses one number beside a field that repeats. `others` are the fields with no role.

    Gives the fields that are named as a series is, and have shown only one value so far.
    """
    features = [census[name] for name in schema.fields if name in census]
    if len(features) > 1:  # a constant, such as a quality code, is no second reading
        features = [found for found in features if not _is_constant(found)]
    if len(features) > 1 and _are_one_value(features):
        features = [max(features, key=lambda found: len(found.places))]
    if len(features) != 1:
        return []
    (number,) = features
    keys = _groups(census, schema.key, number.places)
    found = {
        name: _explained(number.numbers, keys, _groups(census, [name], number.places))
        for name in _labelling(census, others)
        if _repeats(census[name]) or _is_named_as_series(census[name])
    }
    # With a key, only a field by which one key's readings differ leaves any doubt.
    names = sorted(
        (name for name in found if found[name] > 0.5 or not schema.key),
        key=lambda name: (not SERIES_NAME.fullmatch(name), -found[name]),
    )
    if not names:
        named = (name for name in _labelling(census, others) if SERIES_NAME.fullmatch(name))
        return [name for name in named if not schema.key and name not in found]
    best = names[0]
    series = _groups(census, [best], number.places)
    hosts = [
        name
        for name in names[1:]
        if _explained(number.numbers, series, _groups(census, [best, name], number.places)) > 0.5
        or _parts_times(census, schema, [best], name)
    ][:1]
    raise one_number(number.name, best, schema, hosts)


def one_number(number: str, best: str, schema: Schema, hosts: Sequence[str] = ()) -> SettingError:
    """The error that gives the choices, for a `number` beside the field `best`."""
    as_key = f" --key {shlex.quote(hosts[0])}" if hosts and not schema.key else ""
    keyed = shlex.quote(",".join([*schema.key, *hosts, best]))
    return SettingError(
        f"each record has one number, {number!r}, beside {best!r}, which may say what it "
        f"measures. Give --series {shlex.quote(best)}{as_key} to join the measurements into rows, "
        f"--key {keyed} to watch each by itself, or --features {shlex.quote(number)} if it "
        "is one plain column"
    )


def key_hint(census: Census, schema: Schema, others: Sequence[str]) -> str | None:
    """Names a field whose values take turns, and by which the readings differ or times repeat."""
    features = [census[name] for name in schema.fields[:MOST_FIELDS] if name in census]
    features = [each for each in features if len(each.places)]
    records = np.arange(max((each.places[-1] + 1 for each in features), default=0))
    series = _groups(census, schema.series, records)
    found = {}
    for name in _labelling(census, others):
        values = list(_values(census[name]).values())
        turns = np.count_nonzero(np.diff(Labels.of(values).codes))
        if len(values) < FEWEST_RECORDS or not _repeats(census[name]):
            continue
        groups = _groups(census, [name], records)
        shares = (_explained(f.numbers, series[f.places], groups[f.places]) for f in features)
        differs = 4 * turns >= len(values) and max(shares, default=0) > 0.5
        parts_times = _parts_times(census, schema, schema.series, name)
        if differs or parts_times:
            found[name] = parts_times, len(set(values))
    if not found:
        return None
    best = max(found, key=found.__getitem__)
    return (
        f"the records seem to come from {found[best][1]:,} sources, told apart by {best}: "
        f"--key {shlex.quote(best)} gives each a monitor of its own"
    )


def date_hint(census: Census, others: Sequence[str]) -> str | None:
    """Names a field of dates that could start with the day or with the month."""
    for name in others:
        fitting = [f"--time-format '{pattern}'" for pattern in patterns(census[name])]
        if len(fitting) > 1:
            return (
                f"the dates in {name} could be read two ways, so they are not used: give "
                f"{' or '.join(fitting)}"
            )
    return None


def order_hint(census: Census, schema: Schema) -> str | None:
    """Says so if the times of wide records run backwards."""
    if schema.series or not schema.time or schema.time not in census:
        return None
    found = census[schema.time]
    values = found.numbers.tolist() if found.is_numeric else list(found.others.values())
    steps = np.diff(seconds_of(values[: 10 * FEWEST_RECORDS], schema.time_format))
    if np.count_nonzero(steps < 0) < max(FEWEST_RECORDS, 4 * int(np.sum(steps > 0))):
        return None
    return "the newest record comes first: backtest sorts such a file, but run does not"


def _are_one_value(features: Sequence[Field]) -> bool:
    """Whether each record fills just one of several columns, as `intvalue` and `floatvalue`."""
    if not all("value" in found.name.lower() for found in features):
        return False
    places = np.concatenate([found.places for found in features])
    return len(np.unique(places)) == len(places)


def _labelling(census: Census, names: Sequence[str]) -> Iterator[str]:
    """The fields that hold text or ids."""

    def labels(found: Field) -> bool:
        first = next(iter(found.others.values()), None)
        is_text = not found.is_numeric and isinstance(first, str) and not DATE.match(first)
        return found.objection == ID or (is_text and not found.clock)

    return islice((name for name in names if labels(census[name])), MOST_FIELDS)


def _values(found: Field) -> dict[int, str]:
    """A field's values as text, by record, in order."""
    values = dict[int, object](zip(found.places.tolist(), found.numbers.tolist(), strict=True))
    values |= found.others
    return {place: str(values[place]) for place in sorted(values)}


def _repeats(found: Field) -> bool:
    values = _values(found).values()
    return 2 <= len(set(values)) <= len(values) / 2


def _is_named_as_series(found: Field) -> bool:
    """A slow source's first records may hold each series only once, or just the first."""
    values = _values(found).values()
    is_open = len(set(values)) > 1 or len(values) == 1
    return is_open and bool(SERIES_NAME.fullmatch(found.name))


def _is_constant(found: Field) -> bool:
    return len(found.numbers) >= FEWEST_RECORDS and found.numbers.min() == found.numbers.max()


def _groups(census: Census, names: Sequence[str], places: Array) -> Array:
    """For each of these records, a code for its values in these fields."""
    columns = [map(_values(census[name]).get, places.tolist()) for name in names if name in census]
    return Labels.of(list(zip([0] * len(places), *columns, strict=True))).codes


def _explained(numbers: Array, known: Array, added: Array) -> float:
    """The share of the variance within the `known` groups that the `added` ones account for."""
    if len(numbers) < FEWEST_RECORDS or too_large(numbers).any():
        return 0.0
    before = _variance_within(numbers, known)
    after = _variance_within(numbers, known * (added.max() + 1) + added)
    return 1 - after / before if after < before and before > 1e-20 * (numbers**2).mean() else 0.0


def _variance_within(numbers: Array, groups: Array) -> float:
    _, codes, counts = np.unique(groups, return_inverse=True, return_counts=True)
    residuals = numbers - (np.bincount(codes, numbers) / counts)[codes]
    freedom = len(numbers) - len(counts)
    return float(residuals @ residuals) / freedom if freedom else np.inf


def _parts_times(census: Census, schema: Schema, known: Sequence[str], name: str) -> bool:
    """Whether times repeat among records with the same `known` fields, until `name` parts them."""
    if schema.time is None or schema.time not in census:
        return False
    places = np.array(list(_values(census[name])))
    before, after = (
        _groups(census, [schema.time, *known, *more], places).max() + 1 for more in ([], [name])
    )
    return bool(1.5 * before <= after >= MOST * len(places))
