"""Models as bills name them. The spellings have changed over the years, and are seldom those of the API."""

import re
from collections.abc import Container
from functools import lru_cache

from thinkmeter.providers import plain_model

# A maker before a display name, a routing variant, or a snapshot such as -0613.
_EXTRAS = re.compile(r"^[\w .-]+: |:(?:free|thinking)$|-[01]\d[0-3]\d(?=-preview$|$)")
_FAMILIES = {
    "Fine-tuning models": r"ft[:-]",
    "Fine-tuned models": r"ft[:-]",
    "GPT-4 Turbo": r"gpt-4-(turbo|.*preview)",
    "GPT-4": r"gpt-4(-|$)",
    "GPT-3.5 Turbo": r"gpt-3\.5",
    "Chat models": r"gpt-3\.5",
    "Instruct models": r"text-(davinci|curie|babbage|ada)|.*-instruct",
    "Embedding models": r"text-embedding",
    "Image models": r"dall-e|gpt-image",
    "Audio models": r"whisper|tts",
    "whisper": r"whisper",
    "Claude 2": r"claude-2",
    "Claude Instant": r"claude-instant",
}
"""Lines that are for several models, and the names of those models."""


@lru_cache(maxsize=4096)
def model_key(name: str) -> str:
    """The same for "Claude Haiku 4.5", "claude-haiku-4-5-20251001" and "anthropic/claude-4.5-haiku"."""
    name = name.strip().lower()
    if name.startswith("ft:"):
        name = f"ft-{name.split(':')[1]}"
    plain = plain_model(re.sub(r"[\s()]+", "-", _EXTRAS.sub("", name)).strip("-"))
    words = [word for word in re.split(r"[._-]+", plain) if word and word not in ("latest", "new")]
    numbers = [word for word in words if word.isdigit()]
    return " ".join(
        sorted(word for word in words if not word.isdigit()) + numbers[:1] + [n for n in numbers[1:] if n != "0"]
    )


_FAMILY_KEYS = [(model_key(line), names) for line, names in _FAMILIES.items()]


def billed_as(model: str, billed_keys: Container[str]) -> str | None:
    """The key of the line that a call to this model belongs to."""
    if (own_key := model_key(model)) in billed_keys:
        return own_key
    return next((key for key, names in _FAMILY_KEYS if key in billed_keys and re.match(names, model.lower())), None)
