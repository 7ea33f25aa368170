"""What unpriced calls could be priced by, where they have no token counts."""

import msgspec

from thinkmeter_schema.query.measures import UNPRICED
from thinkmeter_schema.query.query import Query
from thinkmeter_schema.reader import Reader
from thinkmeter_schema.rows import CALLS_TABLE


class UnitsUsed(msgspec.Struct):
    provider: str
    model: str
    operation: str
    units: list[str]


def units_without_tokens(reader: Reader, query: Query) -> list[UnitsUsed]:
    sql = f"""
        SELECT provider, model, operation, names AS units
        FROM (
            SELECT provider, model, operation, arraySort(JSONExtractKeys(units)) AS names, sign
            FROM {CALLS_TABLE}
            WHERE {UNPRICED} AND input_tokens IS NULL AND output_tokens IS NULL
                AND {reader.where_sql(reader.remaining(query))}
        )
        GROUP BY provider, model, operation, names
        HAVING sum(sign) > 0"""
    return reader.select(UnitsUsed, sql)
