"""The models that have no price, with the config lines that would give them one."""

import json
from dataclasses import dataclass

from thinkmeter_analysis.workspace import Workspace
from thinkmeter_schema.query.query import Query


@dataclass(frozen=True)
class UnpricedModel:
    provider: str | None
    model: str | None
    unpriced_calls: int
    config: str
    """Lines for `thinkmeter.toml`."""


def toml_text(value: str) -> str:
    """A JSON string is a valid TOML string."""
    return json.dumps(value, ensure_ascii=False)


def unpriced_models(workspace: Workspace, query: Query) -> list[UnpricedModel]:
    models = [
        UnpricedModel(row["provider"], row["model"], row["unpriced_calls"], _lines(row["provider"] or "", row["model"]))
        for row in workspace.rows(query.ask("unpriced_calls", by=("provider", "model")))
        if row["unpriced_calls"]
    ]
    return sorted(models, key=lambda model: -model.unpriced_calls)


def _lines(provider: str, model: str | None) -> str:
    if model is None:
        return "# These calls name no model. Send gen_ai.request.model with them."
    if provider == "azure.ai.openai" or model.startswith("arn:"):
        return f'[[aliases]]\nname = {toml_text(model)}\nmodel = ""  # the model behind this name'
    return (
        f"[[prices]]\nprovider = {toml_text(provider)}\nmodel = {toml_text(model)}\n"
        'input_mtok = ""   # USD per million tokens\noutput_mtok = ""'
    )
