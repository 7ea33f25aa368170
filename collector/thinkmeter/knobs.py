"""The reasoning settings in a request, wherever each API keeps them."""

from typing import Any

import msgspec

from thinkmeter.flags import Flag


class Settings(msgspec.Struct, gc=False):
    """The parts of a request body that we read. The decoder skips everything else, the prompt included."""

    model: Any = None
    agent: Any = None
    stream: Any = None
    background: Any = None
    max_output_tokens: Any = None
    max_completion_tokens: Any = None
    max_tokens: Any = None
    reasoning: Any = None
    reasoning_effort: Any = None
    include_reasoning: Any = None
    thinking: Any = None
    output_config: Any = None
    thinking_config: Any = None
    generation_config: Any = None
    generationConfig: Any = None
    inferenceConfig: Any = None
    outputConfig: Any = None
    additionalModelRequestFields: Any = None


decode_settings = msgspec.json.Decoder(Settings).decode


class Knobs(msgspec.Struct, gc=False):
    effort: str | None = None
    thinking_level: str | None = None
    budget_tokens: int | None = None
    max_output_tokens: int | None = None
    flags: list[Flag] = []


def dig(value: Any, *path: str) -> Any:
    """The value at `path` in nested objects, or None if the shape is different."""
    for key in path:
        if type(value) is not dict:
            return None
        value = value.get(key)
    return value


def first_count(*values: Any) -> int | None:
    for value in values:
        if type(value) is int:
            return value
        if type(value) is float and value.is_integer():
            return int(value)
    return None


def first_word(*values: Any) -> str | None:
    for value in values:
        if value and isinstance(value, str):
            return value.lower()
    return None


def read_knobs(settings: Settings) -> Knobs:
    knobs = Knobs(
        effort=first_word(
            dig(settings.reasoning, "effort"), settings.reasoning_effort, dig(settings.output_config, "effort")
        ),
        budget_tokens=first_count(dig(settings.thinking, "budget_tokens"), dig(settings.reasoning, "max_tokens")),
        max_output_tokens=first_count(settings.max_output_tokens, settings.max_completion_tokens, settings.max_tokens),
    )
    if settings.generationConfig or settings.generation_config or settings.thinking_config:
        _read_gemini(settings, knobs)
    if settings.inferenceConfig or settings.additionalModelRequestFields or settings.outputConfig:
        _read_converse(settings, knobs)
    if settings.reasoning or settings.thinking or settings.include_reasoning is not None:
        knobs.flags = _request_flags(settings)
    return knobs


def _read_gemini(settings: Settings, knobs: Knobs) -> None:
    config = settings.generationConfig or settings.generation_config
    thinking = dig(config, "thinkingConfig") or dig(config, "thinking_config") or settings.thinking_config or config
    knobs.thinking_level = first_word(dig(thinking, "thinkingLevel"), dig(thinking, "thinking_level"))
    knobs.budget_tokens = first_count(dig(thinking, "thinkingBudget"), dig(thinking, "thinking_budget"))
    knobs.max_output_tokens = first_count(
        dig(config, "maxOutputTokens"), dig(config, "max_output_tokens"), knobs.max_output_tokens
    )


def _read_converse(settings: Settings, knobs: Knobs) -> None:
    extra = settings.additionalModelRequestFields
    knobs.effort = first_word(
        dig(settings.outputConfig, "effort"),
        dig(extra, "output_config", "effort"),
        dig(extra, "reasoning_effort"),
        dig(extra, "reasoningConfig", "maxReasoningEffort"),
        dig(extra, "reasoning_config"),
    )
    knobs.budget_tokens = first_count(
        dig(extra, "thinking", "budget_tokens"), dig(extra, "reasoning_config", "budget_tokens")
    )
    knobs.max_output_tokens = first_count(dig(settings.inferenceConfig, "maxTokens"))


def _request_flags(settings: Settings) -> list[Flag]:
    reasoning = settings.reasoning
    flags = {
        Flag.THINKING_OFF: dig(settings.thinking, "type") == "disabled" or dig(reasoning, "enabled") is False,
        Flag.DISPLAY_OMITTED: dig(settings.thinking, "display") == "omitted",
        Flag.REASONING_EXCLUDED: dig(reasoning, "exclude") is True,
        Flag.MODE_PRO: dig(reasoning, "mode") == "pro",
        Flag.CONTEXT_SET: dig(reasoning, "context") not in (None, "auto"),
        Flag.LEGACY_INCLUDE: settings.include_reasoning is True,
        Flag.LEGACY_EXCLUDE: settings.include_reasoning is False,
        Flag.LEGACY_CONFLICT: reasoning is not None
        and settings.include_reasoning is (dig(reasoning, "exclude") is True),
    }
    return [flag for flag, present in flags.items() if present]
