"""The end of stage one: the rows of the calls that it has found, and the stored rows that they replace."""

from thinkmeter.flags import REASONING_SEEN, Flag
from thinkmeter_schema.query.measures import GENERATES_TEXT, bin_of
from thinkmeter_schema.rows import CALLS_TABLE, Call, columns_of
from thinkmeter_schema.settle.staging import IDENTITY_COLUMNS
from thinkmeter_schema.store.connection import Session
from thinkmeter_schema.times import HOUR_US, MINUTE_US

# A log record or an imported row may give only one time.
_LATENCY = "if(finish = 'pending' OR tier = 'batch' OR ended_us = started_us, NULL, ended_us - started_us)"
_FLAGS = "splitByChar(',', flags)"
_HAS_REASONED = f"(ifNull(reasoning_tokens, 0) > 0 OR hasAny({_FLAGS}, {[flag.value for flag in REASONING_SEEN]}))"
_DERIVED = {
    # The conventions have three names for one thing.
    "operation": "if(operation IN ('generate_content', 'text_completion'), 'chat', operation)",
    "policy": "if(policy = '', task_type, policy)",
    "model": "if(model = '', request_model, model)",
    "level": f"""multiIf(
        NOT {GENERATES_TEXT}, '',
        effort != '', effort,
        thinking_level != '', thinking_level,
        ifNull(budget_tokens, -1) < 0, if(has({_FLAGS}, '{Flag.THINKING_OFF}'), 'off', 'default'),
        budget_tokens = 0, 'off',
        budget_tokens < 2048, 'budget 0-2k',
        budget_tokens < 8192, 'budget 2k-8k',
        budget_tokens < 32768, 'budget 8k-32k',
        'budget 32k+')""",
    "waste": f"""multiIf(
        finish IN ('timeout', 'cancelled'), finish,
        finish IN ('error', 'pending'), '',
        NOT ifNull(has_output, true) AND ({_HAS_REASONED} OR incomplete_reason = 'max_tokens'), 'empty',
        incomplete_reason IN ('max_tokens', 'context_window'), 'cut_off',
        '')""",
    "latency_us": _LATENCY,
    "latency_bin": f"if(finish IN ('error', 'cancelled'), 0, {bin_of(_LATENCY)})",
}
_COLUMNS = columns_of(Call)
_VALUES = ", ".join(_DERIVED.get(name, name) for name in Call.__struct_fields__)


def add(session: Session, calls: str, round_number: int, horizon_us: int) -> None:
    """`calls` is a table or a subquery with the columns of `resolved`."""
    session.run(
        f"""INSERT INTO call_changes (sign, round, {_COLUMNS})
        SELECT 1, {round_number}, {_VALUES} FROM {calls} WHERE started_us >= {horizon_us}"""
    )
    # A call from before the horizon gets no row, but it still shows that its task had begun by then.
    shown = ", ".join([*IDENTITY_COLUMNS, "trace_id", "span_id", "started_us", "ended_us"])
    session.run(
        f"""INSERT INTO task_spans ({shown}, role)
        SELECT {shown}, 'step' FROM {calls} WHERE started_us < {horizon_us} AND task_id != ''"""
    )


def take_back(session: Session, horizon_us: int) -> None:
    """The stored calls that have the start and the ids of a report in `settled_reports`."""
    session.run(
        f"""INSERT INTO call_changes (sign, round, {_COLUMNS})
        SELECT -1, round, {_COLUMNS} FROM {CALLS_TABLE} FINAL
        PREWHERE started_us >= {horizon_us}
            AND hour IN (SELECT intDiv(started_us, {HOUR_US}) FROM settled_reports)
            AND minute IN (SELECT intDiv(started_us, {MINUTE_US}) FROM settled_reports)
            AND (started_us, span_id, trace_id) IN settled_reports"""
    )
    # A call that has come out the same needs neither row.
    digest = f"cityHash64(toString(({_COLUMNS})))"
    session.stage(
        "unchanged",
        f"""SELECT any(trace_id), any(span_id) FROM call_changes
        WHERE span_id IN (SELECT span_id FROM call_changes WHERE sign < 0)
        GROUP BY {digest} HAVING sum(sign) = 0""",
    )
    session.stage("call_changes", "SELECT * FROM call_changes WHERE (trace_id, span_id) NOT IN unchanged")
