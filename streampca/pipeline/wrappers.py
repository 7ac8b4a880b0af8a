"""The known shapes in which a record comes wrapped, and what each calls its own fields."""

from dataclasses import dataclass

from streampca.pipeline.schema import Shape, is_under

# The field that is added to each metric. It joins the parts that say what was measured.
SERIES = "series"
WRAPPING = "part of the wrapping"


@dataclass(frozen=True)
class Wrapper:
    """One shape. Its `own` fields are carried and never learned."""

    title: str
    inner: tuple[str, ...] = ()  # the path to the record inside
    own: tuple[str, ...] = ()
    clocks: tuple[str, ...] = ()  # those of its own fields that may give the time, the best first
    host: str | None = None  # the field that is the key, in a shape that holds metrics
    totals: str | None = None  # a pattern for the features that are known to be running totals
    countdowns: str | None = None  # and for those that are counters if they keep falling
    trivia: tuple[str, ...] = ()  # fields that are ignored unless --features is given

    def owns(self, name: str) -> bool:
        return is_under(name, self.own)

    def inner_name(self, name: str) -> str:
        """A field of the record inside keeps its parent where the wrapper has one of its name."""
        return f"{self.inner[-1]}.{name}" if self.owns(name) else name

    def field(self, given: str) -> str:
        """The name here of a field that a flag may give by its full path."""
        for parent in self.inner:
            rest = given.removeprefix(f"{parent}.")
            if not (parent == self.inner[-1] and self.owns(rest)):
                given = rest
        return given

    def label(self, given: str) -> str:
        """As `field`, for a key or a series, which a tag's own name can give too."""
        is_tag = "tags" in self.own and not (self.owns(given) or is_under(given, self.inner))
        return f"tags.{given}" if is_tag else self.field(given)


# Telegraf's own totals. Errors and drops move too seldom to be found by their rises.
_TOTALS = (
    r"net\..*\.((bytes|packets)_(sent|recv)|(err|drop)_(in|out))"
    r"|diskio\..*\.((merged_)?(reads|writes)|(read|write)_(bytes|time)|(weighted_)?io_time)"
)
_COUNTDOWNS = r"disk\..*\.(inodes_)?free"
# These say nothing of a host's health, and a login would otherwise page.
_TRIVIA = "uptime", "n_users", "n_unique_users"
_KNOWN = _TOTALS, _COUNTDOWNS, _TRIVIA
_METRIC = ("fields",), ("name", "tags", "timestamp", SERIES), ("timestamp",), "tags.host", *_KNOWN
# `event` takes any field of a change event that is not listed here.
_EVENT = "before", "source", "op", "ts_ms", "ts_us", "ts_ns", "transaction", "lsn", "txId", "event"
_EVENT_CLOCKS = "source.ts_ms", "ts_ms"
COLLECTD_SERIES = "plugin", "plugin_instance", "type", "type_instance"
_COLLECTD = "host", *COLLECTD_SERIES, "time", "interval", SERIES

WRAPPERS: dict[Shape | None, Wrapper] = {
    None: Wrapper("plain records"),
    "telegraf": Wrapper("Telegraf's JSON", *_METRIC),
    "influx": Wrapper("line protocol", *_METRIC),
    "collectd": Wrapper("collectd's JSON", ("values",), _COLLECTD, ("time",), "host"),
    "connect": Wrapper("Kafka Connect's envelope, read from payload", ("payload",)),
    "debezium": Wrapper("Debezium's events, read from after", ("after",), _EVENT, _EVENT_CLOCKS),
    "connect-debezium": Wrapper(
        "Debezium's events in Kafka Connect's envelope, read from payload.after",
        ("payload", "after"),
        _EVENT,
        _EVENT_CLOCKS,
    ),
    "array": Wrapper("an array that holds one object"),
}
