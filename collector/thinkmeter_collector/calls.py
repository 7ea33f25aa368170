"""Complete and price a report of a call, whether it came as a span, a log record or a row of a file."""

import math
import re
from decimal import Decimal, InvalidOperation
from functools import lru_cache
from typing import NamedTuple

from thinkmeter.fields import Span
from thinkmeter.finish import finish_of_error, read_finish
from thinkmeter.flags import Flag, read_flags, write_flags
from thinkmeter.knobs import THINKING_OFF_TYPES
from thinkmeter.operations import TEXT_OPERATIONS
from thinkmeter.pricing import Cost, PriceBook
from thinkmeter.pricing.cost import reported, to_pico
from thinkmeter.pricing.doubts import STATED
from thinkmeter.providers import BILLERS, PUBLIC_PROVIDERS, provider_name, provider_of_model
from thinkmeter.refusals import is_billed_refusal
from thinkmeter_collector.dialects.corrections import parts_may_be_left_out, zeros_are_no_counts
from thinkmeter_collector.dialects.dialect import Dialect
from thinkmeter_collector.limits import MAX_CALL_COST_USD, MAX_FUTURE_S, InvalidSpan
from thinkmeter_collector.wire import Failure, Fields
from thinkmeter_schema.rows import MAX_COST_PICO, set_cost

_STATUS_IN_MESSAGE = re.compile(r"(?:^|: |code:? )([45]\d\d)\b")
_TIMEOUT_IN_MESSAGE = re.compile(r"timed out|timeout", re.IGNORECASE)
# Anthropic calls its thinking count approximate, so a cut-off answer this close to all thinking is taken as empty.
_THINKING_TOLERANCE_TOKENS = 4
# The same few sets of flags recur in every batch.
_flags_text = lru_cache(maxsize=4096)(write_flags)
_FRAMEWORKS = re.compile(
    r"strands|lang(?:chain|graph|smith|fuse|flow)|llama.?index|crew.?ai|autogen|ag2|agno|haystack|smolagents|dspy|mastra"
    r"|litellm|genkit|pydantic|semantic.?kernel|spring.?ai|vercel.?ai|google.?adk"
    r"|.*(?:agents?|framework|sdk)$|beeai|livekit|pipecat|_other$|unknown$"
)
_TOOL_CALL_WORDS = ("tool_calls", "tool_call", "tool-calls", "tool_use", "function_call")


class Terms(NamedTuple):
    """On which spans are taken at this moment."""

    prices: PriceBook
    earliest_us: int
    now_us: int

    def check_times(self, started_us: int, ended_us: int, what: str = "a span") -> None:
        """Raises InvalidSpan."""
        if ended_us < started_us:
            raise InvalidSpan(f"{what} ends before it starts")
        if ended_us > self.now_us + MAX_FUTURE_S * 1_000_000:
            raise InvalidSpan(f"{what} ends more than a day in the future")
        if started_us < self.earliest_us:
            hint = " (times are in nanoseconds)" if what == "a span" else ""
            raise InvalidSpan(f"{what} starts before 2015 or before the retention period{hint}")


def complete_call(span: Span, hints: Fields, failure: Failure | None, dialect: Dialect, prices: PriceBook) -> None:
    """Raises InvalidSpan."""
    span.reliability, span.at_gateway = dialect.reliability + ("outranks_inner" in hints), dialect.is_gateway
    span.seeks_twins = dialect.is_gateway or dialect.seeks_twins
    span.provider = provider_name(span.provider or hints.get("system") or dialect.provider)
    if not dialect.is_ours and span.provider not in PUBLIC_PROVIDERS:
        _find_provider(span)
    if span.provider.startswith("gcp."):
        _read_as_gemini(span, read_flags(span.flags))
    _read_ending(span, finish_word := hints.get("finish_word", ""), failure)
    if not dialect.is_ours:
        _correct(span, hints, dialect)
    flags = read_flags(span.flags)
    if hints.get("thinking_type") in THINKING_OFF_TYPES:
        flags |= {Flag.THINKING_OFF}
    if hints.get("stream"):
        flags |= {Flag.STREAMED}
    if (first_token_s := hints.get("first_token_s", -1)) >= 0:
        span.first_token_us = round(first_token_s * 1e6)
    span.attempt = min(65_535, span.attempt + hints.get("resend_count", 0))
    if finish_word == "incomplete" and (span.output_tokens or 0) >= (span.max_output_tokens or math.inf):
        span.incomplete_reason = "max_tokens"
    if span.operation not in TEXT_OPERATIONS:
        span.has_output = span.reasoning_tokens = None
    elif not dialect.is_ours:
        flags |= _infer_output(span) | _doubts_about_price(span, dialect, hints)
    span.flags = _flags_text(flags)
    may_have_twin_elsewhere = Flag.TRACED in flags if dialect.is_ours else not span.parent_id
    if may_have_twin_elsewhere and not span.import_id:
        span.unanchored = bool(span.response_id or span.error_type)
    set_cost(span, _cost(span, hints, prices))
    if span.list_cost_pico > MAX_COST_PICO or abs(span.cache_savings_pico) + (span.cost_pico or 0) > MAX_COST_PICO:
        raise InvalidSpan(f"a call costs more than ${MAX_CALL_COST_USD:,}")


def _find_provider(span: Span) -> None:
    """A framework gives its own name, or none. Any other name stays: it may be a host of the user's own."""
    is_framework = _is_framework(span.provider)
    if is_framework or not span.provider or _is_named_in(span.provider, span.instrumentation):
        of_served, span.model = provider_of_model(span.model)
        of_requested, span.request_model = provider_of_model(span.request_model)
        span.provider = of_requested or of_served or ("" if is_framework else span.provider)


@lru_cache(maxsize=1024)
def _is_framework(provider: str) -> bool:
    return bool(_FRAMEWORKS.match(provider))


@lru_cache(maxsize=1024)
def _is_named_in(provider: str, instrumentation: str) -> bool:
    return re.findall(r"[a-z0-9]+", provider)[:1] == re.findall(r"[a-z0-9]+", instrumentation.lower())[:1]


def _correct(span: Span, hints: Fields, dialect: Dialect) -> None:
    if span.finish in ("error", "timeout"):
        zeros_are_no_counts(span, hints)
    for correction in dialect.corrections:
        correction(span, hints)
    parts_may_be_left_out(span, hints)
    if hints.get("finish_word") in _TOOL_CALL_WORDS:
        span.has_output = True


def _cost(span: Span, hints: Fields, prices: PriceBook) -> Cost:
    billed_usd, stated_usd = hints.get("reported_cost_usd"), hints.get("stated_cost_usd")
    if "usage_cost_usd" in hints and span.provider in BILLERS:
        billed_usd = billed_usd or hints["usage_cost_usd"]
    if billed_usd and (amount := _amount(billed_usd)) is None:
        raise InvalidSpan(f"a reported cost is not an amount from 0 to {MAX_CALL_COST_USD:,}")
    cost = prices.cost(span, span.started_us / 1e6, amount if billed_usd else None)
    if not stated_usd or (cost.cost_pico is not None and cost.unpriced_parts != "caching"):
        return cost
    # A tool writes zero for a model that it does not know.
    stated_pico = to_pico(_amount(stated_usd) or Decimal())
    if cost.cost_pico is None and stated_pico:
        return Cost(stated_pico, list_cost_pico=stated_pico, cost_source="estimate", unpriced_parts=STATED)
    if 0 < stated_pico < (cost.cost_pico or 0):
        return reported(stated_pico, cost)._replace(cost_source="estimate", unpriced_parts=f"caching,{STATED}")
    return cost


def _amount(given: str | float) -> Decimal | None:
    try:
        return amount if 0 <= (amount := Decimal(str(given))) <= MAX_CALL_COST_USD else None
    except InvalidOperation:
        return None


def _read_as_gemini(span: Span, flags: frozenset[Flag]) -> None:
    if "claude" in (span.model or span.request_model):
        return
    if Flag.EFFORT not in flags:
        span.thinking_level, span.effort = span.thinking_level or span.effort, ""
    if span.input_tokens is not None and span.cache_write_tokens is None:
        span.cache_write_tokens = 0


def _read_ending(span: Span, finish_word: str, failure: Failure | None) -> None:
    span.finish, span.incomplete_reason = read_finish(finish_word)
    if failure is None and not span.error_type:
        if span.operation not in TEXT_OPERATIONS:
            span.finish = span.finish or "completed"
        return
    # A framework may raise over an answer that was cut off. The call itself was answered.
    if span.finish == "incomplete" and span.error_type != "provider_error":
        return
    timed_out = False
    if span.http_status is None and failure:
        span.http_status, timed_out = read_failure(failure.message)
    if span.finish not in ("timeout", "cancelled"):
        span.finish, span.incomplete_reason = "timeout" if timed_out else finish_of_error(span.error_type), ""


def read_failure(message: str) -> tuple[int | None, bool]:
    """The HTTP status that an error's message names, and failing that whether it tells of a timeout."""
    status = _STATUS_IN_MESSAGE.search(message)
    return (int(status[1]), False) if status else (None, bool(_TIMEOUT_IN_MESSAGE.search(message)))


def _infer_output(span: Span) -> set[Flag]:
    """Returns the flags to add."""
    if span.has_output is not None:
        return set()
    if span.finish in ("error", "timeout") and not span.output_tokens:
        span.has_output = False
    elif span.output_tokens is not None and (span.reasoning_tokens is not None or not span.output_tokens):
        tolerance = _THINKING_TOLERANCE_TOKENS if span.finish == "incomplete" and span.provider == "anthropic" else 0
        span.has_output = span.output_tokens - (span.reasoning_tokens or 0) > tolerance
        return {Flag.OUTPUT_INFERRED}
    return set()


def _doubts_about_price(span: Span, dialect: Dialect, hints: Fields) -> set[Flag]:
    """What our own library would have seen on the wire."""
    flags = set()
    if dialect.loses_caching and span.input_tokens and None in (span.cache_read_tokens, span.cache_write_tokens):
        flags.add(Flag.CACHING_UNREPORTED)
    if (
        hints.get("finish_word") == "refusal"
        and span.output_tokens == 0
        and "claude" in (span.model or span.request_model)
    ):
        if "refusal_category" not in hints and not dialect.has_refusal_category:
            flags.add(Flag.REFUSAL_KIND_UNREPORTED)
        elif not is_billed_refusal(hints.get("refusal_category"), span.started_us / 1e6):
            flags.add(Flag.UNBILLED)
    return flags
