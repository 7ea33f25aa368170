"""Why no reasoning came back from a call, or why its usage does not seem to add up.

The checks follow OpenRouter's documentation of reasoning tokens, as of August 2026. They read counts and flags, never
text, and never estimate billed tokens from what is visible.
"""

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from thinkmeter.flags import Flag, read_flags
from thinkmeter_schema.rows import Call

Listing = Mapping[str, Any]
_RETURNED = {
    Flag.REASONING_FIELD,
    Flag.REASONING_SUMMARY,
    Flag.REASONING_ENCRYPTED,
    Flag.REASONING_TEXT,
    Flag.REASONING_ITEM,
}
_RETURNED |= {Flag.REASONING_IN_CONTENT, Flag.REASONING_UNKNOWN_TYPE, Flag.THINKING_BLOCK}
_DETAILS = {
    Flag.REASONING_SUMMARY: "reasoning.summary, with its content in `summary`",
    Flag.REASONING_ENCRYPTED: "reasoning.encrypted, with its content in `data`",
    Flag.REASONING_TEXT: "reasoning.text, with its content in `text`",
}
_GPT = re.compile(r"gpt-(\d+)(?:\.(\d+))?")


@dataclass(frozen=True)
class Diagnosis:
    check: str
    level: Literal["problem", "note"]
    """A problem is something to change. A note explains what is normal."""
    message: str


def _problem(check: str, message: str) -> Diagnosis:
    return Diagnosis(check, "problem", message)


def _note(check: str, message: str) -> Diagnosis:
    return Diagnosis(check, "note", message)


def diagnose(call: Call, listing: Listing | None = None) -> list[Diagnosis]:
    """`listing` is the model's `reasoning` object from OpenRouter's list, where there is one."""
    flags = read_flags(call.flags)
    model = (call.request_model or call.model).lower()
    findings = (
        *_switched_off(flags),
        *_where_it_is(call, flags, model),
        *_effort(call, model, listing or {}),
        *_budget(call, model),
        *_newer_options(call, flags, (call.model or model).lower()),
        *_counts(call, flags),
    )
    return sorted(findings, key=lambda finding: finding.level != "problem")


def _switched_off(flags: frozenset[Flag]) -> Iterator[Diagnosis]:
    if Flag.REASONING_EXCLUDED in flags:
        yield _problem(
            "excluded", "reasoning.exclude is true, so the model reasons and is billed for it, but returns none."
        )
    if Flag.LEGACY_CONFLICT in flags:
        yield _problem(
            "legacy_conflict",
            "include_reasoning and reasoning are both sent and disagree, and which wins is not documented. "
            "Remove include_reasoning.",
        )
    elif Flag.LEGACY_EXCLUDE in flags:
        yield _problem(
            "legacy_exclude",
            "include_reasoning: false is the old way to say reasoning.exclude. Remove it to get reasoning back.",
        )
    elif Flag.LEGACY_INCLUDE in flags:
        yield _note(
            "legacy_include",
            "include_reasoning: true is the old way to say reasoning: {}. Prefer the reasoning parameter.",
        )
    if Flag.DISPLAY_OMITTED in flags:
        yield _note(
            "display_omitted", "thinking.display is omitted, so no thinking is returned. It is billed all the same."
        )
    if flags & {Flag.PASSED_BACK_REORDERED, Flag.PASSED_BACK_CHANGED}:
        what = "out of order" if Flag.PASSED_BACK_REORDERED in flags else "changed, or with some missing"
        yield _problem(
            "passed_back", f"Reasoning blocks were passed back {what}. Send the whole sequence exactly as it came."
        )


def _where_it_is(call: Call, flags: frozenset[Flag], model: str) -> Iterator[Diagnosis]:
    part = "delta in each chunk, to be joined in order" if Flag.STREAMED in flags else "message"
    if Flag.REASONING_ITEM in flags:
        yield _note(
            "where", 'Reasoning is an item of type "reasoning" in `output`. The Responses API has no message.reasoning.'
        )
    elif Flag.REASONING_DETAILS in flags:
        kinds = [words for flag, words in _DETAILS.items() if flag in flags]
        if Flag.REASONING_UNKNOWN_TYPE in flags:
            kinds.append("an unknown type")
        yield _note("where", f"Reasoning is in reasoning_details, under choices[].{part}.")
        yield _note("detail_types", f"reasoning_details holds {'; '.join(kinds)}. Branch on each one's `type`.")
    elif Flag.REASONING_FIELD in flags:
        yield _note("where", f"Reasoning is in `reasoning` or `reasoning_content`, under choices[].{part}.")
    elif Flag.REASONING_IN_CONTENT in flags:
        yield _note("where", "Reasoning is inside the content, between think tags.")
    if Flag.REASONING_REDACTED in flags:
        yield _note("redacted", "[REDACTED] stands for encrypted reasoning in a stream. It is not a fault.")
    hidden = flags & {Flag.REASONING_EXCLUDED, Flag.LEGACY_EXCLUDE}
    if call.reasoning_tokens and Flag.CHAT_API in flags and not flags & _RETURNED and not hidden:
        why = (
            "OpenAI's o-series never returns it"
            if re.search(r"\bo\d", model)
            else "Some models and hosts do not return it"
        )
        yield _note(
            "returns_none", f"The model was billed for reasoning and returned none. {why}, whatever the parameters."
        )


def _effort(call: Call, model: str, listing: Listing) -> Iterator[Diagnosis]:
    effort, served, supported = call.effort, call.served_effort, listing.get("supported_efforts")
    via_openrouter = call.provider == "openrouter"
    if effort == "none" and listing.get("mandatory"):
        yield _problem(
            "mandatory", 'Reasoning is mandatory on this model, which refuses effort "none". Send its lowest effort.'
        )
    elif effort == "none" and call.http_status == 400:
        yield _note(
            "mandatory",
            'The request had effort "none" and was refused. Models whose reasoning is mandatory refuse that.',
        )
    elif effort and served and served != effort:
        yield _problem("effort_mapped", f"Effort {effort} was sent, but the provider says that it used {served}.")
    elif via_openrouter and effort == "xhigh" and "gemini-3" in model:
        yield _problem("effort_mapped", "OpenRouter maps effort xhigh down to high on Gemini 3.")
    elif effort not in ("", "none") and supported and effort not in supported:
        yield _problem(
            "effort_mapped",
            f"This model takes {', '.join(supported)}, so OpenRouter maps {effort} to the nearest of them.",
        )
    if model.endswith(":thinking") and "claude" in model:
        yield _problem(
            "thinking_variant",
            "The :thinking variant is retired for Anthropic's models. Use reasoning.effort or reasoning.max_tokens.",
        )


def _budget(call: Call, model: str) -> Iterator[Diagnosis]:
    budget, cap = call.budget_tokens or 0, call.max_output_tokens
    if budget > 0 and "gemini-3" in model:
        yield _problem(
            "gemini_budget",
            "Gemini 3 turns a budget into a thinking level, so it does not limit tokens exactly. Send a level.",
        )
    if cap and budget >= cap:
        words = (
            f"The cap, {cap:,}, is not above the reasoning budget, {budget:,}, "
            "so reasoning can leave nothing for the answer."
        )
        yield _problem("cap_not_above_budget", words)


def _newer_options(call: Call, flags: frozenset[Flag], model: str) -> Iterator[Diagnosis]:
    version = _GPT.search(model)
    # A deployment's name or a "latest" alias does not tell which model is behind it.
    is_older = (
        (int(version[1]), int(version[2] or 0)) < (5, 6)
        if version
        else bool(re.search(r"claude|gemini|grok|\bo\d", model))
    )
    # The limit is OpenRouter's statement. OpenAI itself has been recorded taking a context for GPT-5.4.
    is_older = is_older and (call.provider == "openrouter" or call.http_status == 400)
    if Flag.MODE_PRO in flags and call.provider == "aws.bedrock":
        yield _problem(
            "mode", "Bedrock accepts reasoning.mode and silently ignores it: there is no pro reasoning there."
        )
    elif Flag.MODE_PRO in flags and is_older:
        yield _problem("mode", "reasoning.mode works only on GPT-5.6 and later, served by OpenAI or Azure.")
    if Flag.CONTEXT_SET in flags and is_older:
        yield _problem("context", "reasoning.context works only on GPT-5.6 and later.")


def _counts(call: Call, flags: frozenset[Flag]) -> Iterator[Diagnosis]:
    if call.reasoning_tokens and Flag.REASONING_SUMMARY in flags:
        yield _note(
            "summary",
            "What came back is a summary, "
            f"which may be far shorter than the {call.reasoning_tokens:,} reasoning tokens billed.",
        )
    if (call.reasoning_tokens or 0) > (call.output_tokens or math.inf):
        yield _note(
            "counts", "The provider reports more reasoning tokens than output tokens. The cost uses the output count."
        )
    if (call.cache_read_tokens or 0) + (call.cache_write_tokens or 0) > (call.input_tokens or math.inf):
        yield _note(
            "counts", "The provider reports more cached tokens than input tokens. The cost uses the input count."
        )
    if Flag.USAGE_NOT_REQUESTED in flags:
        yield _problem("no_usage", 'The stream had no token counts. Pass stream_options={"include_usage": True}.')
