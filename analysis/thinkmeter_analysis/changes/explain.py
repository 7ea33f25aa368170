"""Say whether a figure changed, and which model, provider, task type or tenant accounts for it."""

from collections.abc import Sequence
from dataclasses import replace

from thinkmeter_analysis.changes.causes import Suspect, is_widespread, main_cause
from thinkmeter_analysis.changes.contrasts import find_contrast
from thinkmeter_analysis.changes.results import ChangeCause, MetricChange
from thinkmeter_analysis.changes.sentences import in_words
from thinkmeter_analysis.changes.series import SERIES, Series, Spread, merged, size_of
from thinkmeter_analysis.finance.periods import Periods
from thinkmeter_schema.query.answers import partial_metrics
from thinkmeter_schema.query.dimensions import unknown
from thinkmeter_schema.query.query import Query
from thinkmeter_schema.reader import Reader
from thinkmeter_schema.reads.changes import Split, failure_split, latency_split

HEADLINE = ("p95_latency_ms", "error_rate", "timeout_rate")
SUSPECTED = ("model", "provider", "task_type", "tenant")
"""Of two that fit the same calls, the earlier is named."""


def explain(reader: Reader, periods: Periods, metric: str) -> MetricChange:
    if metric not in SERIES:
        raise unknown("metric", metric, SERIES)
    change = _find(reader, periods, metric)
    return replace(change, sentence=in_words(change, periods, reader.zone))


def _find(reader: Reader, periods: Periods, metric: str) -> MetricChange:
    series, query = SERIES[metric], periods.after
    contrast = find_contrast(reader, series, query, periods.before)
    usual, changed = contrast.usual_parts, contrast.changed_part
    change = MetricChange(
        metric,
        "no clear change" if contrast.has_enough_calls else "too few calls",
        contrast.against,
        changed.start,
        changed.end,
        _figure(series, contrast.usual),
        _figure(series, contrast.changed),
        size_of(contrast.usual),
        size_of(contrast.changed),
    )
    if not contrast.is_clear(series):
        return change
    is_rise = contrast.is_rise(series)
    better, worse = (usual, [changed]) if is_rise else ([changed], usual)
    splits = {
        name: _split(reader, series, name, better, worse, contrast.last_good_bin(series))
        for name in SUSPECTED
        if not any(partial_metrics(reader, part.ask(metric, by=[name])) for part in (*usual, changed))
    }
    suspect = main_cause(splits, is_latency=bool(series.percent))
    return replace(
        change,
        verdict="rose" if is_rise else "fell",
        examined=list(splits),
        cause=_cause(reader, series, suspect, change, usual, changed) if suspect else None,
        in_common={name: min(split.groups) for name, split in splits.items() if split.group_count == 1},
        is_widespread=suspect is None and is_widespread(splits, is_latency=bool(series.percent)),
    )


def _split(
    reader: Reader, series: Series, by: str, better: Sequence[Query], worse: Sequence[Query], last_good_bin: int
) -> Split:
    if series.percent:
        return latency_split(reader, by, better, worse, last_good_bin)
    return failure_split(reader, by, better, worse, series.failures)


def _cause(
    reader: Reader, series: Series, suspect: Suspect, change: MetricChange, usual: Sequence[Query], changed: Query
) -> ChangeCause:
    def spread_of(parts: Sequence[Query]) -> Spread:
        narrowed = (part.among([suspect.dimension], [[name] for name in suspect.groups]).ask() for part in parts)
        return merged(series.read(reader, part).get((), {}) for part in narrowed)

    before, after = spread_of(usual), spread_of([changed])
    return ChangeCause(
        suspect.dimension,
        list(suspect.groups),
        suspect.kind,
        suspect.explained,
        _figure(series, before),
        _figure(series, after),
        size_of(before) / change.calls_before,
        size_of(after) / change.calls_after,
    )


def _figure(series: Series, spread: Spread) -> float | None:
    """In the metric's own unit."""
    found = series.figure(spread)
    return found and (round(found.value / 1000, 3) if series.percent else found.value)
