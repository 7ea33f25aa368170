"""How much each sender tells of its calls."""

from thinkmeter_schema.query.answers import needs_sql
from thinkmeter_schema.query.metrics import METRICS
from thinkmeter_schema.query.query import Query
from thinkmeter_schema.reader import Reader
from thinkmeter_schema.reads.sql_source import Listed, SqlSource, columns
from thinkmeter_schema.store.connection import literal

# The metrics' formulas once more, since only the database can sort any number of senders by them.
_SHARES = {
    "usage_coverage": ("value_priced + value_unpriced", "value_priced + value_unpriced + value_unknown_usage"),
    "reasoning_coverage": ("value_with_reasoning", "value_text_with_output"),
    "effort_coverage": ("value_with_level", "value_text_calls"),
    "task_coverage": ("value_with_task", "value_calls"),
    "price_coverage": ("value_priced", "value_priced + value_unpriced"),
}
COVERAGE = tuple(_SHARES)


class SenderCoverage(Listed):
    service: str
    instrumentation: str
    calls: int
    usage_coverage: float | None
    reasoning_coverage: float | None
    effort_coverage: float | None
    task_coverage: float | None
    price_coverage: float | None
    merged_reports: int


class SenderGap(Listed):
    service: str
    instrumentation: str
    metric: str
    gap: str
    """The metric's label."""
    coverage: float


def _senders(reader: Reader, query: Query) -> str:
    measures = sorted({measure for name in (*COVERAGE, "merged_reports") for measure in METRICS[name].needs})
    shares = [f"({part}) / nullIf({whole}, 0) AS {name}" for name, (part, whole) in _SHARES.items()]
    return f"""
        SELECT key_0 AS service, key_1 AS instrumentation, value_calls AS calls, value_merged AS merged_reports,
            {", ".join(shares)}
        FROM ({needs_sql(reader, query.ask(by=("service", "instrumentation")), "calls", measures)})"""


def sender_coverage(reader: Reader, query: Query) -> SqlSource[SenderCoverage]:
    """The busiest first."""
    texts, numbers = columns("service", "instrumentation"), columns("calls", *COVERAGE, "merged_reports")
    order = "calls DESC, service, instrumentation"
    return SqlSource(reader, SenderCoverage, _senders(reader, query), order, texts, numbers)


def sender_gaps(reader: Reader, query: Query) -> SqlSource[SenderGap]:
    """Each share that is not whole, the lowest first."""
    sql = f"""
        SELECT service, instrumentation, calls, metric, gap, coverage
        FROM ({_senders(reader, query)})
        ARRAY JOIN [{", ".join(map(literal, COVERAGE))}] AS metric,
            [{", ".join(literal(METRICS[name].label) for name in COVERAGE)}] AS gap,
            [{", ".join(COVERAGE)}] AS coverage
        WHERE coverage < 1"""
    order = "coverage, calls DESC, service, instrumentation, metric"
    # The advice follows from these two, so equal advice stays together.
    numbers = {"coverage": "coverage", "advice": "(metric, instrumentation)"}
    return SqlSource(reader, SenderGap, sql, order, columns("service", "instrumentation", "gap"), numbers)
