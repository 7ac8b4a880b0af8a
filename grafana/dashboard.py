"""Builds the dashboard: `python grafana/dashboard.py > grafana/dashboards/streampca.json`."""

from grafana_foundation_sdk.builders import (
    common,
    dashboard,
    prometheus,
    stat,
    statetimeline,
    table,
    timeseries,
)
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models.common import BigValueGraphMode, GraphThresholdsStyleMode
from grafana_foundation_sdk.models.dashboard import (
    DataSourceRef,
    DataTransformerConfig,
    DynamicConfigValue,
    Threshold,
    ThresholdsMode,
    ValueMap,
    ValueMappingResult,
    VariableRefresh,
)
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

SOURCE = DataSourceRef(type_val="prometheus", uid="prometheus")
EPISODE_COLUMNS = ("episode", "key", "kind", "feature", "value", "expected", "unit", "also")
EPISODE_STATES = ValueMap(
    {"1": ValueMappingResult("open", "red"), "0": ValueMappingResult("ended", "green")}
)


def series(name: str) -> str:
    return f'streampca_{name}{{job="$job"}}'


def rate(name: str, by: str = "") -> str:
    return f"sum{f' by ({by}) ' if by else ''}(rate({series(name)}[$__rate_interval]))"


def quantile(share: float, name: str) -> str:
    return f"histogram_quantile({share}, {rate(f'{name}_seconds_bucket', 'le')})"


def highest(name: str) -> str:
    return f"max({series(name)})"


def limit(level: float | None) -> dashboard.ThresholdsConfig:
    steps = [Threshold(None, "green"), *([] if level is None else [Threshold(level, "red")])]
    return dashboard.ThresholdsConfig().mode(ThresholdsMode.ABSOLUTE).steps(steps)


def queries(legends: dict[str, str]) -> list[prometheus.Dataquery]:
    return [
        prometheus.Dataquery().expr(query).legend_format(legend).ref_id(chr(ord("A") + index))
        for index, (legend, query) in enumerate(legends.items())
    ]


def number(title: str, unit: str, query: str, red: float | None = None) -> stat.Panel:
    panel = stat.Panel().title(title).unit(unit).datasource(SOURCE).span(4).height(4)
    return (
        panel.graph_mode(BigValueGraphMode.NONE)
        .thresholds(limit(red))
        .targets(queries({title: query}))
    )


def chart(
    title: str, unit: str, legends: dict[str, str], line: float | None = None
) -> timeseries.Panel:
    panel = timeseries.Panel().title(title).unit(unit).datasource(SOURCE).span(8).height(8).min(0)
    panel.legend(common.VizLegendOptions().show_legend(True))
    if line:
        style = common.GraphThresholdsStyleConfig().mode(GraphThresholdsStyleMode.DASHED)
        panel.thresholds(limit(line)).thresholds_style(style)
    return panel.targets(queries(legends))


def episode_table() -> table.Panel:
    query = f"max by ({', '.join(EPISODE_COLUMNS)}) ({series('episode')})"
    (target,) = queries({"": query})
    layout = {
        "excludeByName": {"Time": True},
        "indexByName": {name: index for index, name in enumerate((*EPISODE_COLUMNS, "Value"))},
        "renameByName": {"Value": "state"},
    }
    panel = table.Panel().title("Open and just ended").datasource(SOURCE).span(12).height(8)
    panel.with_transformation(DataTransformerConfig("organize", options=layout))
    panel.override_by_name("state", [DynamicConfigValue("mappings", [EPISODE_STATES])])
    return panel.with_target(target.instant().format(PromQueryFormat.TABLE))


def episode_timeline() -> statetimeline.Panel:
    query = f"max by (episode, kind, feature) ({series('episode')})"
    panel = statetimeline.Panel().title("Timeline").datasource(SOURCE).span(12).height(8)
    panel.mappings([EPISODE_STATES])
    return panel.targets(queries({"{{episode}} {{kind}} {{feature}}": query}))


LAG, OPEN = f"sum({series('lag_records')})", f"sum({series('open_episodes')})"
REJECTED = rate("records_total").replace("}", ',outcome="rejected"}')
ROWS = {
    "At a glance": [
        number("Workers", "none", f"count({series('retries_total')})"),
        number("Records a second", "short", rate("records_total")),
        number("Lag", "short", LAG),
        number("Open episodes", "none", OPEN, red=1),
        number("Explained variance", "percentunit", highest("explained_variance_ratio")),
        number("Model", "none", highest("model_id")),
    ],
    "Episodes": [episode_table(), episode_timeline()],
    "Is it keeping up?": [
        chart("Throughput", "short", {"{{outcome}}": rate("records_total", "outcome")}),
        chart("Lag", "short", {"{{instance}}": series("lag_records")}),
        chart(
            "Latency, timestamp to commit",
            "s",
            {"median": quantile(0.5, "latency"), "p99": quantile(0.99, "latency")},
        ),
        chart(
            "Rejects and holes",
            "short",
            {"rejected": REJECTED, "missing values": rate("missing_values_total")},
        ),
        chart(
            "Batch and refresh time, p99",
            "s",
            {
                "batch": quantile(0.99, "batch_duration"),
                "refresh": quantile(0.99, "refresh_duration"),
            },
        ),
        chart("Retries", "short", {"a second": rate("retries_total")}),
    ],
    "Is anything wrong?": [
        chart(
            "Anomaly; 1 is the limit", "short", {"{{instance}}": series("anomaly_ratio")}, line=1
        ),
        chart(
            "Share of rows",
            "percentunit",
            {
                name: f"{rate(f'{metric}_total')} / {rate('scored_rows_total')}"
                for name, metric in (("alarmed", "alarms"), ("withheld", "withheld_rows"))
            },
        ),
        chart(
            "Episodes",
            "none",
            {
                "open": OPEN,
                "not listed": f"sum({series('unlisted_episodes')})",
                "constant features moving": highest("moved_features"),
            },
        ),
    ],
    "The model": [
        chart(
            "Variance by component",
            "percentunit",
            {"pca{{component}}": f"max by (component) ({series('component_variance_ratio')})"},
        ),
        chart(
            "Reconstruction error",
            "short",
            {
                "mean SPE": f"{rate('reconstruction_error_sum')} / "
                f"{rate('reconstruction_error_count')}"
            },
        ),
        chart("Drift", "degree", {"from the baseline": highest("drift_degrees")}, line=20),
        chart("Model age", "s", {"oldest in use": highest("model_age_seconds")}),
    ],
}


def build() -> str:
    jobs = (
        dashboard.QueryVariable("job").datasource(SOURCE).refresh(VariableRefresh.ON_DASHBOARD_LOAD)
    )
    board = dashboard.Dashboard("streampca").uid("streampca").refresh("5s").time("now-15m", "now")
    board.with_variable(jobs.query("label_values(streampca_records_total, job)"))
    for title, panels in ROWS.items():
        board.with_row(dashboard.Row(title))
        for panel in panels:
            board.with_panel(panel)
    return JSONEncoder(sort_keys=True, indent=1).encode(board.build())


if __name__ == "__main__":
    print(build())
