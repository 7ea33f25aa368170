"""The parts of a call that its rates do not cover. A cost with any of them is an estimate."""

from collections.abc import Set

from thinkmeter.flags import Flag
from thinkmeter.operations import TEXT_OPERATIONS
from thinkmeter.pricing.cost import Rates, Usage
from thinkmeter.units import UNITS, Units

STATED = "stated"
MEANINGS = {
    "tier": "no price for the tier served",
    "region": "no price for the region",
    "model": "priced as the requested model, or at its maker's rates",
    "other_model": "no price for another model that took part",
    "caching": "the instrumentation does not report cached tokens",
    "modalities": "the report does not say which tokens were audio or images",
    "long_context": "the prompts of a tool loop are summed, so the rates for long prompts may not apply",
    "refusal": "the report does not say whether this refusal is of a billed kind",
    "search_preview": "the list lacks the higher fee of OpenAI's search previews",
    "usage": "the provider did not report what this model is priced by",
    STATED: "the sender's own figure, which is not a bill",
    "other_units": "the price has a unit that is not measured",
}
_MEDIA_OUTPUT = ("output_audio_tokens", "output_image_tokens", "output_video_tokens")
_MEDIA_OUTPUT_KEYS = [UNITS[name].price_key for name in _MEDIA_OUTPUT]


def explain(part: str) -> str:
    return MEANINGS.get(part) or f"no price for {part.replace('_', ' ')}"


def unpriced_parts(
    rates: Rates, listed: Rates | None, usage: Usage, units: Units, operation: str, flags: Set[Flag]
) -> list[str]:
    """`listed` shows which kinds of token the provider prices apart."""
    parts = list(rates.doubts)
    if Flag.REFUSAL_KIND_UNREPORTED in flags:
        parts.append("refusal")
    if Flag.SEVERAL_MODELS in flags:
        parts.append("other_model")
    if (
        Flag.SEARCH_PREVIEW in flags
        and listed
        and rates.usd.get("web_searches_kcount") == listed.usd.get("web_searches_kcount")
    ):
        parts.append("search_preview")
    if usage.web_searches and "web_searches_kcount" not in rates.usd:
        parts.append("web_searches")
    if usage.cache_write_1h_tokens and usage.cache_write_tokens and "cache_write_1h_mtok" not in rates.usd:
        parts.append("cache_write_1h_tokens")
    if Flag.CACHING_UNREPORTED in flags:
        counts = {"cache_read_mtok": usage.cache_read_tokens, "cache_write_mtok": usage.cache_write_tokens}
        parts += ["caching" for key, count in counts.items() if count is None and key in rates.usd]
    provider_keys = (listed or rates).usd
    for name in units.keys() & UNITS.keys() if units else ():
        key = UNITS[name].price_key
        if key not in rates.usd and (key in provider_keys or _is_billed_apart(name, units, operation, rates.model)):
            parts.append(name)
    if not provider_keys.keys().isdisjoint(_MEDIA_OUTPUT_KEYS):
        is_plain_text = Flag.MEDIA not in flags and (Flag.TEXT in flags or Flag.TOOL_CALL in flags)
        if usage.output_tokens and not is_plain_text and units.keys().isdisjoint(_MEDIA_OUTPUT):
            parts.append("modalities")
    return parts


def _is_billed_apart(name: str, units: Units, operation: str, model: str) -> bool:
    """For a unit that has no rate. A model made for one kind of input or output has only the plain rate for it."""
    if name in _MEDIA_OUTPUT:
        return operation in TEXT_OPERATIONS and "tts" not in model
    if name == "input_audio_tokens":
        return operation != "transcription" and "gemini" not in model
    if name in ("input_image_tokens", "input_images"):
        return operation == "embeddings"
    if name == "images":
        # A tool made them, with a model of its own.
        return operation in TEXT_OPERATIONS and "output_image_tokens" not in units
    if name == "code_executions":
        return "containers" not in units
    return UNITS[name].is_fee or name == "input_annotated_document_pages"
