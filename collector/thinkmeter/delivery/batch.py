"""Lines of the spool, made into one request."""

import gzip
from collections import Counter, defaultdict
from collections.abc import Iterable

from thinkmeter.delivery.encode import encode
from thinkmeter.delivery.record import Record, read_line
from thinkmeter.vocabulary import NAME_OF

DROPPED = NAME_OF["dropped_spans"]
Resource = tuple[tuple[str, str], ...]


class Batch:
    def __init__(self, lines: Iterable[bytes]) -> None:
        self._records: dict[Resource, list[Record]] = defaultdict(list)
        self.unreadable_lines = 0
        for line in lines:
            try:
                record = read_line(line)
                _require_encodable(record)
            except Exception:
                self.unreadable_lines += 1
            else:
                self._records[tuple(record.resource.items())].append(record)

    def gzipped(self) -> bytes:
        body = b"".join(encode(records, dict(resource)) for resource, records in self._records.items())
        return gzip.compress(body, compresslevel=1)

    def losses(self) -> Counter[Resource]:
        """How many spans are lost with this batch. A notice of an earlier loss stands for all those."""
        return Counter({resource: sum(map(_spans_in, records)) for resource, records in self._records.items()})


def _spans_in(record: Record) -> int:
    dropped = record.attributes.get(DROPPED)
    return dropped if type(dropped) is int and dropped > 0 else 1


def _require_encodable(record: Record) -> None:
    """Another instrumentation may give a span any id or time, and one such span must not hold up the others."""
    numbers = (record.span_id, record.parent_id, record.started_ns, record.ended_ns)
    if not (0 <= record.trace_id < 2**128 and min(numbers) >= 0 and max(numbers) < 2**64):
        raise ValueError("an id or a time is out of range")
