"""One OTLP export request, whichever way it came: decode, check, price and hand to the writer."""

import gzip
import io
import random
import time
import zlib
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from datetime import timedelta

from thinkmeter.fields import Span
from thinkmeter.pricing import PriceBook
from thinkmeter_collector import otlp_json, otlp_protobuf
from thinkmeter_collector.calls import Terms
from thinkmeter_collector.limits import FULL_LIMITS, InvalidSpan, Limits, Malformed, Tally, TooLarge
from thinkmeter_collector.normalise import Normaliser
from thinkmeter_collector.sources import Source
from thinkmeter_collector.unread import Suspect, unread_among
from thinkmeter_collector.wire import Signal
from thinkmeter_collector.writer import Writer
from thinkmeter_schema.rows import encode_rows
from thinkmeter_schema.store.connection import Store
from thinkmeter_schema.store.facts import Loss, Unread
from thinkmeter_schema.times import EARLIEST, microseconds

RETRY_AFTER_S = 1
"""Stock exporters drop a batch at once if the wait would pass their 10 s deadline."""
STORE_TIMEOUT_S = 20
ENCODINGS = ("", "identity", "gzip", "deflate")


@dataclass(frozen=True)
class Receipt:
    stored: Future[None]
    accepted_spans: int
    rejected_spans: int
    message: str


def _decompress(body: bytes, encoding: str, most_bytes: int) -> bytes:
    try:
        if encoding == "gzip":
            body = gzip.GzipFile(fileobj=io.BytesIO(body)).read(most_bytes + 1)
        elif encoding == "deflate":
            inflater = zlib.decompressobj()
            body = inflater.decompress(body, most_bytes + 1)
            if not inflater.eof and len(body) <= most_bytes:
                raise EOFError
    except (OSError, EOFError, zlib.error):
        raise Malformed(f"The body is not valid {encoding}") from None
    if len(body) > most_bytes:
        raise TooLarge(f"The body is larger than {most_bytes // 2**20} MiB once decompressed")
    return body


class Ingest:
    def __init__(self, store: Store, prices: PriceBook, writer: Writer, sources: Sequence[Source] = ()) -> None:
        self.prices, self.sources = prices, sources
        self.accepted_spans = self.rejected_spans = 0
        self._store, self._writer = store, writer

    def accept(
        self,
        body: bytes,
        *,
        signal: Signal = "traces",
        is_json: bool = False,
        encoding: str = "",
        limits: Limits = FULL_LIMITS,
    ) -> Receipt:
        """Answer the sender only when `stored` is done. After Malformed, TooLarge or Unavailable, nothing is stored."""
        decode = otlp_json.decode if is_json else otlp_protobuf.decode
        tally, terms = Tally(limits), self.terms()
        rows: list[Span] = []
        losses: list[Loss] = []
        suspects: list[Suspect] = []
        faults: Counter[tuple[str, str]] = Counter()
        for group in decode(_decompress(body, encoding, limits.body_bytes), tally, signal):
            normaliser = Normaliser(group, signal, terms, self.sources)
            for record in group.records:
                try:
                    found = normaliser.rows(record)
                except InvalidSpan as fault:
                    faults[normaliser.service, str(fault)] += 1
                    continue
                if found:
                    tally.add_model(found[0].provider, found[0].request_model, found[0].model)
                    rows += found
            losses += normaliser.losses
            suspects += normaliser.suspects
        losses += [Loss(random.getrandbits(64), terms.now_us, *where, spans) for where, spans in faults.items()]
        message = "; ".join(dict.fromkeys(reason for _, reason in faults))
        return self.store(encode_rows(rows), len(rows), losses, unread_among(suspects, rows), faults.total(), message)

    def terms(self) -> Terms:
        earliest_us = microseconds(self._store.detail_since or EARLIEST + timedelta(1))
        return Terms(self.prices, earliest_us, time.time_ns() // 1000)

    def store(
        self,
        rows: bytes,
        spans: int,
        losses: Sequence[Loss] = (),
        unread: Sequence[Unread] = (),
        rejected_spans: int = 0,
        message: str = "",
    ) -> Receipt:
        receipt = Receipt(self._writer.write(rows, losses, unread), spans, rejected_spans, message)
        receipt.stored.add_done_callback(lambda stored: self._count(receipt))
        return receipt

    def _count(self, receipt: Receipt) -> None:
        if not receipt.stored.cancelled() and receipt.stored.exception() is None:
            self.accepted_spans += receipt.accepted_spans
            self.rejected_spans += receipt.rejected_spans
