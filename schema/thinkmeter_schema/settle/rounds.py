"""Cut the work that waits into rounds of bounded size, and keep one bad span from holding up the rest."""

import logging
import math
import time
from collections.abc import Iterator
from operator import attrgetter

from thinkmeter.fields import Span
from thinkmeter_schema.errors import TooHeavy, Unavailable
from thinkmeter_schema.settle import (
    call_rows,
    filing,
    index,
    ledger,
    related,
    revisits,
    solitary,
    staging,
    task_context,
    task_rows,
)
from thinkmeter_schema.settle.changes import ChangeWriter
from thinkmeter_schema.settle.ledger import Batch
from thinkmeter_schema.settle.reading import OverBudget, RoundReader
from thinkmeter_schema.settle.revisits import Cause
from thinkmeter_schema.store.connection import Session

logger = logging.getLogger(__name__)

ROUND_SPANS = 200_000
RELATED_ROUND_SPANS = 40_000
ROUND_BUDGET_ROWS = 300_000
"""What a round of related spans may read besides them."""
ONE_SPAN_BUDGET_ROWS = 600_000
"""More, because a round of one span cannot be split."""
# The spans of a trace go together, so that it is worked out once.
_IN_SHARES = """
SELECT *, intDiv(rowNumberInAllBlocks(), {size}) AS share
FROM (SELECT * FROM arrived WHERE {condition} ORDER BY trace_id, started_us, span_id, batch)"""
_POLICIES = """
INSERT INTO policy_changes
SELECT if(policy = '', task_type, policy) AS id, policy_version, policy_definition, min(started_us), max(started_us)
FROM settling WHERE policy_definition != ''
GROUP BY id, policy_version, policy_definition"""


class Rounds:
    def __init__(self, session: Session, writer: ChangeWriter, horizon_us: int) -> None:
        """Calls and tasks that start before `horizon_us` are in totals that no longer change, and get no row."""
        self.most_spans = ROUND_SPANS
        """Lower after the store has lacked the memory for a round."""
        self._session, self._writer, self._horizon_us = session, writer, horizon_us

    def together(self, batches: list[Batch]) -> Iterator[list[Batch]]:
        """The batches, in groups that each fill a round."""
        group: list[Batch] = []
        spans = 0
        for batch in batches:
            if group and spans + batch.spans > self.most_spans:
                yield group
                group, spans = [], 0
            group.append(batch)
            spans += batch.spans
        if group:
            yield group

    def settle_batches(self, batches: list[Batch]) -> Iterator[None]:
        """Yields after each round."""
        session, reader, cause = self._session, RoundReader(self._session), Cause(batches[0].number)
        reader.stage("arrived_batches", {"batch": "UInt64"}, [(batch.number,) for batch in batches])
        session.stage("arrived", "SELECT * FROM spans WHERE batch IN arrived_batches")
        spans_read = dict(map(tuple, session.rows("SELECT batch, count() FROM arrived GROUP BY batch")))
        spans, size = sum(spans_read.values()), min(self.most_spans, RELATED_ROUND_SPANS)
        # One batch can be too much for a round. Only related spans can be settled in shares.
        is_left, left = self._settle_solitary(spans, cause) if spans <= self.most_spans else ("true", spans)
        yield
        if left:
            session.stage("arrived", _IN_SHARES.format(condition=is_left, size=size))
        for share in range(math.ceil(left / size)):
            self._settle_related(reader.select(Span, f"FROM arrived WHERE share = {share}"), cause)
            yield
        self._writer.check_lead()
        ledger.record(session, batches, spans_read)
        session.run("TRUNCATE TEMPORARY TABLE arrived")

    def settle_revisits(self, cause: Cause) -> Iterator[None]:
        """Yields after each round."""
        for addresses in revisits.pages(self._session, cause.generation, min(self.most_spans, RELATED_ROUND_SPANS)):
            self._settle_related(index.read_spans(RoundReader(self._session), addresses), cause)
            yield
        self._writer.check_lead()
        revisits.finish(self._session, cause.generation)

    def take_back(self, reports: str) -> None:
        """A round that removes the calls with the ids of these spans. `reports` is a query from its FROM on."""
        number = _new_round_number()
        self._session.stage("settled_reports", f"SELECT started_us, span_id, trace_id {reports}")
        call_rows.take_back(self._session, self._horizon_us)
        self._stage_tasks(number)
        self._writer.commit(number, Cause(0))

    def _settle_solitary(self, spans: int, cause: Cause) -> tuple[str, int]:
        """Which of the spans in `arrived` are left, and how many. If this round fails, that is all of them."""
        number = _new_round_number()
        try:
            if (left := solitary.find_related(self._session) if spans else 0) < spans:
                filing.file_spans(self._session, has_large_traces=solitary.stage_spans(self._session))
                call_rows.add(self._session, solitary.CALLS, number, self._horizon_us)
                self._stage_tasks(number)
        except Exception as error:
            self._discard_round(error)
            logger.warning("A round of %d spans failed, and is split: %s", spans, error)
            return "true", spans
        if left < spans:
            self._writer.commit(number, cause)
        return solitary.IS_RELATED, left

    def _settle_related(self, spans: list[Span], cause: Cause, *, is_last_try: bool = False) -> None:
        if not spans:
            return
        number = _new_round_number()
        reader = RoundReader(self._session, ROUND_BUDGET_ROWS if len(spans) > 1 else ONE_SPAN_BUDGET_ROWS)
        try:
            staged = related.stage_calls(reader, spans)
            filing.file_spans(self._session, has_large_traces=staged.has_large_traces)
            call_rows.add(self._session, "resolved", number, self._horizon_us)
            if staged.replaces_calls:
                call_rows.take_back(self._session, self._horizon_us)
            self._stage_tasks(number)
        except Exception as error:
            self._discard_round(error)
            if is_last_try:
                logger.exception("A span of batch %s cannot be settled, and is set aside", spans[0].batch)
                revisits.set_aside(self._session, spans[0], _reason(error))
                return
        else:
            self._writer.commit(number, cause, staged.crowded_keys)
            return
        # Spans that are close in time need the same surroundings.
        spans = sorted(spans, key=attrgetter("started_us", "trace_id", "span_id"))
        self._settle_related(spans[: len(spans) // 2], cause)
        self._settle_related(spans[len(spans) // 2 :], cause, is_last_try=len(spans) == 1)

    def _stage_tasks(self, round_number: int, *, even_if_none: bool = False) -> None:
        self._session.run(_POLICIES)
        if task_context.read(self._session, self._horizon_us) or even_if_none:
            task_rows.change(self._session, round_number, self._horizon_us)

    def _discard_round(self, error: Exception) -> None:
        """Until it is committed, a round has written nothing that lasts."""
        staging.clear(self._session)
        if isinstance(error, Unavailable):
            # If a round of no spans fails too, the store itself is failing, and no span is to blame.
            self._session.rows("SELECT key FROM span_index LIMIT 1")
            self._stage_tasks(_new_round_number(), even_if_none=True)


def _new_round_number() -> int:
    return time.time_ns() // 1000


def _reason(error: Exception) -> str:
    """Not the error's own text, which may quote a name."""
    if isinstance(error, OverBudget):
        return f"it bears on more than {ONE_SPAN_BUDGET_ROWS:,} stored rows"
    if isinstance(error, TooHeavy):
        return "the store lacks the memory or the time"
    return "the store cannot take it" if isinstance(error, Unavailable) else type(error).__name__
