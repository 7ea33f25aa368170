"""Everything that an answer may need, for the API, the pages and the background jobs to share."""

from dataclasses import dataclass

from thinkmeter.pricing import PriceBook
from thinkmeter_analysis.settings import Settings
from thinkmeter_schema.query.answers import answer
from thinkmeter_schema.query.dimensions import TAG_PREFIX
from thinkmeter_schema.query.metrics import Row
from thinkmeter_schema.query.query import Query
from thinkmeter_schema.settle import Settler
from thinkmeter_schema.store.connection import Store


@dataclass
class Workspace:
    store: Store
    settler: Settler
    settings: Settings
    prices: PriceBook
    is_demo: bool = False

    def rows(self, query: Query) -> list[Row]:
        return answer(self.store, query)

    def total(self, query: Query, *metrics: str) -> Row:
        return self.rows(query.ask(*metrics))[0]

    def tag_names(self) -> list[str]:
        """The tags on recent tasks, as dimensions."""
        recent = "SELECT tags FROM tasks ORDER BY hour DESC LIMIT 50000"
        rows = self.store.rows(f"SELECT DISTINCT arrayJoin(JSONExtractKeys(tags)) FROM ({recent}) LIMIT 50")
        return sorted(TAG_PREFIX + name for (name,) in rows)
