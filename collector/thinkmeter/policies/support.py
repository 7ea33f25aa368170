"""What each model supports. It is data: the bundled table, the user's entries, and OpenRouter's model list."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

from pydantic import BeforeValidator

from thinkmeter.files import Section, read_toml
from thinkmeter.policies.errors import PolicyError
from thinkmeter.providers import plain_names

Level = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]
Effort = Annotated[Level, BeforeValidator(lambda word: word.strip().lower() if isinstance(word, str) else word)]
EFFORTS: tuple[Level, ...] = get_args(Level)


class ModelSupport(Section):
    match: list[str]
    """Model names, without their dates. `*` stands for anything."""
    form: Literal["effort", "budget", "none"]
    """`effort` is an OpenAI effort, Anthropic's adaptive thinking or a Gemini level. `none` does not reason."""
    efforts: list[Effort] | None = None
    """The efforts it takes, with `none` if reasoning can be turned off. Default: all that its API has."""
    min_budget_tokens: int = 1
    """The smallest budget it takes."""
    max_budget_tokens: int | None = None
    """The largest budget it takes."""


class _Table(Section):
    model: list[ModelSupport]


@cache
def _bundled() -> list[ModelSupport]:
    return read_toml(Path(__file__).with_name("models.toml"), _Table, PolicyError).model


@dataclass(frozen=True)
class Support:
    models: Sequence[ModelSupport] = ()
    openrouter: Mapping[str, Mapping[str, Any] | None] = field(default_factory=dict)
    """The `reasoning` object of each listed model."""

    def of(self, model: str) -> ModelSupport:
        names = plain_names(model)
        for support in (*self.models, *_bundled()):
            if any(fnmatchcase(name, pattern.lower()) for pattern in support.match for name in names):
                return support
        return ModelSupport(match=[], form="effort")


def read_openrouter_list(listing: str | Path | Mapping[str, Any]) -> dict[str, Mapping[str, Any] | None]:
    """From the answer of OpenRouter's GET /api/v1/models, saved or already parsed."""
    try:
        parsed = json.loads(Path(listing).read_bytes()) if isinstance(listing, str | Path) else listing
        return {model["id"]: model.get("reasoning") for model in parsed["data"]}
    except (OSError, ValueError) as error:
        raise PolicyError(f"openrouter_models: {error}") from None
    except (TypeError, KeyError):
        raise PolicyError('openrouter_models: expected the answer of /api/v1/models, with a "data" list') from None
