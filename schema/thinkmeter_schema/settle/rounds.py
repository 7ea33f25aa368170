"""Cut the work that waits into rounds of bounded size, and keep one bad span from holding up the rest."""

import logging
from collections import Counter
from collections.abc import Iterator
from operator import attrgetter

from thinkmeter.fields import Span
from thinkmeter_schema.errors import TooHeavy, Unavailable
from thinkmeter_schema.settle import index, ledger, revisits
from thinkmeter_schema.settle.changes import ChangeWriter
from thinkmeter_schema.settle.ledger import Batch
from thinkmeter_schema.settle.links import SPAN_HASH_SQL
from thinkmeter_schema.settle.planning import plan
from thinkmeter_schema.settle.reading import OverBudget, RoundReader
from thinkmeter_schema.settle.revisits import Cause
from thinkmeter_schema.store.connection import Session

logger = logging.getLogger(__name__)

ROUND_SPANS = 40_000
ROUND_BUDGET_ROWS = 300_000
"""What a round may read besides the spans that it starts from."""
ONE_SPAN_BUDGET_ROWS = 600_000
"""More, because a round of one span cannot be split."""


class Rounds:
    def __init__(self, session: Session, writer: ChangeWriter, horizon_us: int) -> None:
        self._session, self._writer, self._horizon_us = session, writer, horizon_us

    def settle_batches(self, batches: list[Batch]) -> None:
        reader, spans_read = RoundReader(self._session), Counter[int | None]()
        reader.stage("arrived_batches", {"batch": "UInt64"}, [(batch.number,) for batch in batches])
        pieces = -(-sum(batch.spans for batch in batches) // ROUND_SPANS)
        for piece in range(pieces):
            share = f"AND {SPAN_HASH_SQL} % {pieces} = {piece}" if pieces > 1 else ""
            spans = reader.select(Span, f"FROM spans PREWHERE batch IN arrived_batches {share}")
            spans_read.update(map(attrgetter("batch"), spans))
            self._settle(spans, Cause(batches[0].number))
        ledger.record(self._session, batches, spans_read)

    def settle_revisits(self, cause: Cause) -> Iterator[None]:
        """Yields after each round."""
        for addresses in revisits.pages(self._session, cause.generation, ROUND_SPANS):
            self._settle(index.read_spans(RoundReader(self._session), addresses), cause)
            yield
        revisits.finish(self._session, cause.generation)

    def _settle(self, spans: list[Span], cause: Cause) -> None:
        if not spans:
            return
        reader = RoundReader(self._session, ROUND_BUDGET_ROWS if len(spans) > 1 else ONE_SPAN_BUDGET_ROWS)
        try:
            journal = self._writer.prepare(plan(reader, spans, self._horizon_us), cause)
        except Exception as error:
            # When the store itself is failing, no span is to blame.
            if isinstance(error, Unavailable) and not isinstance(error, TooHeavy):
                raise
            if len(spans) == 1:
                logger.exception("A span of batch %s cannot be settled, and is set aside", spans[0].batch)
                revisits.set_aside(self._session, spans[0], _reason(error))
                return
        else:
            self._writer.commit(journal)
            return
        # Spans that are close in time need the same surroundings.
        spans = sorted(spans, key=attrgetter("started_us", "trace_id", "span_id"))
        self._settle(spans[: len(spans) // 2], cause)
        self._settle(spans[len(spans) // 2 :], cause)


def _reason(error: Exception) -> str:
    """Not the error's own text, which may quote a name."""
    if isinstance(error, OverBudget):
        return f"it bears on more than {ONE_SPAN_BUDGET_ROWS:,} stored rows"
    return "the store lacks the memory or the time" if isinstance(error, TooHeavy) else type(error).__name__


def in_rounds(batches: list[Batch]) -> Iterator[list[Batch]]:
    together: list[Batch] = []
    spans = 0
    for batch in batches:
        if together and spans + batch.spans > ROUND_SPANS:
            yield together
            together, spans = [], 0
        together.append(batch)
        spans += batch.spans
    if together:
        yield together
