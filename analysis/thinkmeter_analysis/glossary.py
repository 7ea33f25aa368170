"""Every term, metric and dimension with its meaning, from where each is declared."""

from typing import NamedTuple

from thinkmeter_schema.query.dimensions import DIMENSIONS
from thinkmeter_schema.query.metrics import IMPLIED_GROUPS, METRICS
from thinkmeter_schema.query.terms import TERMS


class Entry(NamedTuple):
    word: str
    kind: str
    meaning: str
    api_name: str = ""


def glossary() -> list[Entry]:
    """In alphabetical order."""
    entries = [Entry(term, "term", meaning) for term, meaning in TERMS.items()]
    for name, metric in METRICS.items():
        if name not in IMPLIED_GROUPS:
            grouped = [other for other, (same, _) in IMPLIED_GROUPS.items() if same == name]
            entries.append(Entry(metric.label, "metric", metric.help, ", ".join([name, *grouped])))
    for name, dimension in DIMENSIONS.items():
        values = f" Its values: {', '.join(dimension.values)}." if dimension.values else ""
        entries.append(Entry(dimension.label, "dimension", dimension.help + values, name))
    return sorted(entries, key=lambda entry: entry.word.casefold())
