"""What a call and a task are, as SQL over the temporary table `touched`, which holds whole traces and tasks."""

import msgspec

from thinkmeter.fields import Span
from thinkmeter_schema.query.measures import UNKNOWN_USAGE, UNPRICED, bin_of
from thinkmeter_schema.settle.untangle import untangle
from thinkmeter_schema.store.connection import Session

# A job's reports share its name. Reports that may be in different traces share a response id, or a failure, and
# end together; the odd width of the time slot keeps round timestamps away from its edges.
LINK = (
    "multiIf(job != '', cityHash64(job), unanchored, cityHash64(service, response_id, intDiv(ended_us, 61000003)), 0)"
)
_SPAN = ", ".join(Span.__struct_fields__)
_decode_spans = msgspec.json.Decoder(Span).decode_lines

# Most traces are stamped by our library and reported once. These are all the others; one too many costs only time.
_TANGLED = f"""
SELECT trace_id FROM touched WHERE role IN ('call', 'result') AND (
    job != '' OR (task_id = '' AND parent_id != 0)
    OR parent_id IN (SELECT span_id FROM touched WHERE role = 'call')
    OR (unanchored AND {LINK} IN (
        SELECT {LINK} AS link FROM touched WHERE unanchored GROUP BY link
        HAVING min(cityHash64(instrumentation)) != max(cityHash64(instrumentation)))))
UNION ALL
SELECT trace_id FROM touched WHERE role = 'call' GROUP BY trace_id
HAVING min(cityHash64(instrumentation, service)) != max(cityHash64(instrumentation, service))
UNION ALL
SELECT any(trace_id) FROM touched WHERE role NOT IN ('other', 'agent')
GROUP BY cityHash64(trace_id, span_id) HAVING count() > 1"""

_LEVEL = """multiIf(
    effort != '', effort, thinking_level != '', thinking_level,
    ifNull(budget_tokens, -1) < 0, if(flags LIKE '%thinking_off%', 'off', 'default'),
    budget_tokens = 0, 'off', budget_tokens < 2048, 'budget 0-2k', budget_tokens < 8192, 'budget 2k-8k',
    budget_tokens < 32768, 'budget 8k-32k', 'budget 32k+')"""
_WASTE = """multiIf(
    finish IN ('timeout', 'cancelled'), finish,
    finish IN ('error', 'pending'), '',
    NOT ifNull(has_output, true) AND (ifNull(reasoning_tokens, 0) > 0 OR incomplete_reason = 'max_tokens'), 'empty',
    incomplete_reason IN ('max_tokens', 'context_window'), 'cut_off', '')"""
_LATENCY = "if(finish = 'pending' OR tier = 'batch', NULL, ended_us - started_us)"
_DERIVED = {
    "policy": "if(policy = '', task_type, policy)",
    "model": "if(model = '', request_model, model)",
    "level": f"toLowCardinality({_LEVEL})",
    "waste": f"toLowCardinality({_WASTE})",
    "latency_us": _LATENCY,
    "latency_bin": f"if(finish IN ('error', 'cancelled'), 0, {bin_of(_LATENCY)})",
}

_LABELS = ("service", "policy", "policy_version", "team", "user", "tags")
_OF_FIRST_CALL = (
    *("instrumentation", "step", "provider", "account", "model", "effort", "thinking_level", "level", "tier"),
    *("finish", "incomplete_reason", "waste", "cost_source"),
)


def resolve(session: Session) -> None:
    """Fill the temporary table `resolved` with each call once, and the spans that describe tasks."""
    session.stage("tangled", _TANGLED)
    stored = session.raw(f"SELECT {_SPAN} FROM touched WHERE trace_id IN tangled ORDER BY batch")
    rows = (
        f"SELECT {_SPAN}, toUInt16(1) AS reports FROM touched "
        "WHERE role IN ('call', 'task', 'step', 'outcome') AND trace_id NOT IN tangled"
    )
    if stored:
        session.stage("untangled", f"{rows} AND false")
        untangled = [(*msgspec.structs.astuple(span), reports) for span, reports in untangle(_decode_spans(stored))]
        session.insert("untangled", (*Span.__struct_fields__, "reports"), untangled)
        rows += " UNION ALL SELECT * FROM untangled"
    kept = [column for column in (*Span.__struct_fields__, "reports") if column not in _DERIVED]
    derived = [f"{sql} AS {column}" for column, sql in _DERIVED.items()]
    session.stage("resolved", f"SELECT {', '.join(kept + derived)} FROM ({rows})")


def tasks_sql(condition: str) -> str:
    """The rows of `tasks` for the task ids in `resolved` that meet `condition`.

    Of the spans that carry a task's attributes, its own is the one that ends last or, in a tie, is longest.
    """

    def packed(columns: tuple[str, ...]) -> str:
        # Choosing one string is several times cheaper than choosing a tuple. Names never hold control characters.
        return f"concatWithSeparator('\\x1f', {', '.join(columns)})"

    first = {column: f"first_call[{place}]" for place, column in enumerate((*_LABELS, *_OF_FIRST_CALL), 1)}
    labels = [
        f"if(own[{place}] != '', own[{place}], {first[column]}) AS {column}" for place, column in enumerate(_LABELS, 1)
    ]
    return f"""
SELECT first_trace AS trace_id, first_span AS span_id, started AS started_us, ended AS ended_us,
    environment, tenant, task_type, task_id, {", ".join(labels)},
    {", ".join(f"{first[column]} AS {column}" for column in _OF_FIRST_CALL)},
    multiIf(set_outcome != '', set_outcome, NOT has_ended, '', raised OR last_call_failed, 'failure', 'success')
        AS outcome,
    last_review AS review, last_score AS score, call_count AS calls,
    unpriced AS unpriced_calls, unknown_usage AS unknown_usage_calls, timed_out AS timed_out_calls,
    if(priced = 0 AND unpriced + unknown_usage > 0, NULL, cost) AS cost_pico,
    arraySum(arrayMap((this, before) -> if(this.5 OR (before.4 AND before.2 <= this.1), this.3, 0),
        in_order, arrayShiftRight(in_order, 1))) AS retry_cost_pico,
    wasted AS wasted_cost_pico
FROM (
    SELECT environment, tenant, task_type, task_id,
        argMinIf(trace_id, by_start, is_work) AS first_trace, argMinIf(span_id, by_start, is_work) AS first_span,
        minIf(started_us, is_work) AS started, maxIf(ended_us, is_work) AS ended,
        splitByChar('\\x1f', argMaxIf({packed(_LABELS)}, by_end, role = 'task')) AS own,
        splitByChar('\\x1f', argMinIf({packed(_LABELS + _OF_FIRST_CALL)}, by_start, is_call)) AS first_call,
        countIf(role = 'task') > 0 AS has_ended, argMaxIf(failed, by_end, role = 'task') AS raised,
        argMaxIf(outcome, by_end, outcome != '' AND role != 'step') AS set_outcome,
        argMaxIf(review, by_end, review != '') AS last_review,
        argMaxIf(score, by_end, role != 'step') AS last_score,
        argMaxIf(went_wrong, by_start, is_call) AS last_call_failed,
        countIf(is_call) AS call_count, countIf(cost_source != '') AS priced,
        countIf(is_call AND {UNPRICED}) AS unpriced, countIf(is_call AND {UNKNOWN_USAGE}) AS unknown_usage,
        countIf(finish = 'timeout') AS timed_out,
        sum(known_cost) AS cost, sumIf(known_cost, waste != '') AS wasted,
        arraySort(groupArrayIf((started_us, ended_us, known_cost, went_wrong, attempt > 1), is_call)) AS in_order
    FROM (
        SELECT *, role = 'call' AS is_call, role != 'outcome' AS is_work, ifNull(cost_pico, 0) AS known_cost,
            bitShiftLeft(toUInt128(started_us), 64) + span_id AS by_start,
            bitShiftLeft(toUInt128(ended_us), 72) + toUInt32(span_id)
                + bitShiftLeft(toUInt128(least(ended_us - started_us, 1000000000000)), 32) AS by_end,
            toUInt8(finish NOT IN ('completed', 'pending', '') OR NOT ifNull(has_output, true)) AS went_wrong
        FROM resolved WHERE task_id != '' AND {condition})
    GROUP BY environment, tenant, task_type, task_id HAVING countIf(is_work) > 0)"""
