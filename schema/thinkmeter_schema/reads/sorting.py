"""Sort more rows than fit in memory: sorted runs go to temporary files, which are then merged."""

import heapq
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from itertools import islice
from operator import attrgetter
from tempfile import TemporaryFile

import msgspec

from thinkmeter_schema.reads.paging import Placed, Stored

RUN_ROWS = 40_000
_MERGED_ROWS = 5000
_place = attrgetter("place")


def sorted_chunks(
    rows: Iterable[Placed[Stored]], row_type: type[Stored], *, is_descending: bool
) -> Iterator[list[Stored]]:
    encoder, decoder = msgspec.json.Encoder(), msgspec.json.Decoder(Placed[row_type])  # type: ignore[valid-type]
    unsorted, runs = iter(rows), []
    with ExitStack() as files:
        while run := sorted(islice(unsorted, RUN_ROWS), key=_place, reverse=is_descending):
            file = files.enter_context(TemporaryFile())
            file.write(encoder.encode_lines(run))
            file.seek(0)
            runs.append(map(decoder.decode, file))
        merged = heapq.merge(*runs, key=_place, reverse=is_descending)
        while chunk := [placed.row for placed in islice(merged, _MERGED_ROWS)]:
            yield chunk
