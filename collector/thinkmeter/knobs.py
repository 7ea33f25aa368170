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
        effort=first_word(settings.reasoning_effort),
        max_output_tokens=first_count(settings.max_output_tokens, settings.max_completion_tokens, settings.max_tokens),
    )
    if settings.output_config:
        knobs.effort = knobs.effort or first_word(dig(settings.output_config, "effort"))
    if settings.reasoning is not None or settings.thinking or settings.include_reasoning is not None:
        _read_reasoning(settings, knobs)
    if settings.generationConfig or settings.generation_config or settings.thinking_config:
        _read_gemini(settings, knobs)
    if settings.inferenceConfig or settings.additionalModelRequestFields or settings.outputConfig:
        _read_converse(settings, knobs)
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


def _read_reasoning(settings: Settings, knobs: Knobs) -> None:
    reasoning = settings.reasoning if type(settings.reasoning) is dict else {}
    thinking = settings.thinking if type(settings.thinking) is dict else {}
    knobs.effort = first_word(reasoning.get("effort"), knobs.effort)
    knobs.budget_tokens = first_count(thinking.get("budget_tokens"), reasoning.get("max_tokens"))
    flags, is_excluded = knobs.flags, reasoning.get("exclude") is True
    if thinking.get("type") == "disabled" or reasoning.get("enabled") is False:
        flags.append(Flag.THINKING_OFF)
    if thinking.get("display") == "omitted":
        flags.append(Flag.DISPLAY_OMITTED)
    if is_excluded:
        flags.append(Flag.REASONING_EXCLUDED)
    if reasoning.get("mode") == "pro":
        flags.append(Flag.MODE_PRO)
    if reasoning.get("context") not in (None, "auto"):
        flags.append(Flag.CONTEXT_SET)
    if type(included := settings.include_reasoning) is bool:
        flags.append(Flag.LEGACY_INCLUDE if included else Flag.LEGACY_EXCLUDE)
        if settings.reasoning is not None and included is is_excluded:
            flags.append(Flag.LEGACY_CONFLICT)
