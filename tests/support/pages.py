"""What a page says, read from the service's answer with no browser."""

import csv
import io
import json
from urllib.parse import urlencode

from thinkmeter_dashboards.widgets import to_json


def as_text(drawn):
    return to_json(drawn).decode()


def nodes(node):
    """Every component, with those in tables' cells, and not those in dialogs."""
    if isinstance(node, list):
        for child in node:
            yield from nodes(child)
    elif isinstance(node, dict):
        yield node
        if node["type"] == "AgGrid":
            yield from nodes([[_cell(cell) for cell in _cells(row).values()] for row in node["props"]["rowData"]])
        yield from nodes(node["props"].get("children"))


def _cells(row):
    return {name.removeprefix("cell:"): cell for name, cell in row.items() if name.startswith("cell:")}


def _cell(cell):
    return {"type": "A" if cell["href"] else "Span", "props": {"children": cell["content"], "href": cell["href"]}}


def text_of(node):
    if isinstance(node, list):
        return "".join(map(text_of, node))
    if not isinstance(node, dict):
        return "" if node is None else str(node)
    if node["type"] == "AgGrid":
        return "\n".join(" ".join(row.values()) for row in _rows(node)) + "\n"
    is_inline = node["type"] in ("A", "Span", "Strong", "Small", "Tooltip", "Code", "Button")
    return text_of(node["props"].get("children")) + ("" if is_inline else "\n")


def _rows(grid):
    return [
        {name: text_of(cell["content"]).strip() for name, cell in _cells(row).items()}
        for row in grid["props"]["rowData"]
    ]


class Part:
    def __init__(self, service, node):
        self.service, self.node = service, node

    @property
    def text(self):
        return text_of(self.node)

    def find(self, kind=None, **props):
        return [
            node
            for node in nodes(self.node)
            if kind in (None, node["type"]) and all(node["props"].get(name) == value for name, value in props.items())
        ]

    @property
    def links(self):
        """Each link's text and address."""
        return [(text_of(link), link["props"]["href"]) for link in self.find("A") if link["props"].get("href")]

    def link(self, text):
        return next(href for shown, href in self.links if shown == text)

    def follow(self, text):
        return Page(self.service, self.link(text))

    def dialog(self, button):
        opener = next(node for node in self.find("Button") if text_of(node) == button)
        return Part(self.service, json.loads(opener["props"]["data-dialog"])["children"])

    def submit(self, **fields):
        """Sends the first form as the browser would."""
        form = self.find("Form")[0]["props"]
        return self.service.http.post(form["data-post"], json=json.loads(form["data-body"]) | fields)


class Table(Part):
    @property
    def rows(self):
        """The text of each cell, by its column's name."""
        return [row for grid in self.find("AgGrid") for row in _rows(grid)]

    @property
    def count(self):
        return text_of(self.find(className="count"))

    def row(self, place):
        return Part(self.service, [_cell(cell) for cell in _cells(self._grid["rowData"][place]).values()])

    def sorted_by(self, column, direction="desc"):
        (definition,) = [one for one in self._grid["columnDefs"] if one["field"] == f"cell:{column}"]
        return Page(self.service, definition["context"][direction])

    def download(self):
        response = self.service.http.get(self.link("Download CSV"))
        assert response.status_code == 200, response.text
        return list(csv.DictReader(io.StringIO(response.content.decode("utf-8-sig"))))

    @property
    def _grid(self):
        return self.find("AgGrid")[0]["props"]


class Page(Part):
    """`path` is such as "cost?range=7d", with or without "/ui/". Its text leaves out the menu."""

    def __init__(self, service, path="", **parameters):
        self.path = path.removeprefix("/ui/") + (f"?{urlencode(parameters, doseq=True)}" if parameters else "")
        response = service.http.get(f"/ui/_page/{self.path}")
        self.size_bytes, self.answer = len(response.content), response.json()
        self.menu = Part(service, self.answer["parts"]["menu"])
        super().__init__(service, [self.answer["parts"][name] for name in ("notices", "top", "filters", "content")])

    @property
    def problem(self):
        return text_of(self.find(className="problem"))

    @property
    def tiles(self):
        parts = [tile["props"]["children"] for tile in self.find(className="tile")]
        return {text_of(label).strip(): text_of(value).strip() for label, value, _ in parts}

    def table(self, name):
        (found,) = self.find(className="table", **{"aria-label": name})
        return Table(self.service, found)

    def chart(self, name):
        return self.find("Graph", id={"chart": name})[0]["props"]["figure"]
