"""A statement's teams or tenants as the rows of a table. There may be 100,000 of them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from thinkmeter_analysis.finance.charges import Charge, Charges
from thinkmeter_analysis.finance.statements import Statement
from thinkmeter_schema.reads.ranking import paged, ranked
from thinkmeter_schema.reads.sources import Part, Wanted
from thinkmeter_schema.reads.statements import Sums


@dataclass(frozen=True)
class Payers:
    """A `Source`. It sorts by the kind of payer, by a field of `Sums`, or else by amount."""

    statement: Statement
    charges: Charges

    def part(self, wanted: Wanted) -> Part[Charge]:
        return paged(self._ranked(wanted), wanted, self._rows_at)

    def chunks(self, wanted: Wanted) -> Iterator[list[Charge]]:
        yield self._rows_at(self._ranked(wanted))

    def _rows_at(self, places: Sequence[int]) -> list[Charge]:
        return self.charges.payers([self.charges.names[place] for place in places])

    def _ranked(self, wanted: Wanted) -> list[int]:
        return ranked(self._values(wanted.order), map(self.statement.name_of, self.charges.names), wanted)

    def _values(self, order: str) -> Sequence[Any]:
        if order == self.statement.by:
            return [name.casefold() or None for name in self.charges.names]
        if order not in Sums.__struct_fields__:
            lines, amounts = self.charges.unrounded, self.charges.rounded_amounts(in_usd=order in ("", "amount_usd"))
            unknown = {line.payer for line in lines if line.sums.is_cost_unknown}
            unknown -= {line.payer for line in lines if line.sums.cost_pico}
            return [
                None if name in unknown else amount for name, amount in zip(self.charges.names, amounts, strict=True)
            ]
        sums = dict.fromkeys(self.charges.names, 0)
        for line in self.charges.unrounded:
            sums[line.payer] += getattr(line.sums, order)
        return list(sums.values())
