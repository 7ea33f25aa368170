"""Each instrumentation's names and faults, and how far to trust it.

The same attribute means different things in different libraries, so the rules go by the instrumentation scope's name.
The names that all share are in `thinkmeter.fields`.
"""

from functools import lru_cache

from thinkmeter import gateway_marks
from thinkmeter_collector.dialects import coding_agents, corrections, frameworks, langfuse, litellm, openrouter
from thinkmeter_collector.dialects.dialect import Correction, Dialect
from thinkmeter_collector.dialects.usage import answer_in_json
from thinkmeter_collector.wire import Fields, Record
from thinkmeter_schema.names import clean_name


def _openlit(provider_part: str, provider: str, correction: Correction) -> Dialect:
    return Dialect(
        f"openlit.instrumentation.{provider_part}", 20, (correction,), prepare=_call_by_name, provider=provider
    )


def _call_by_name(record: Record, fields: Fields) -> None:
    """A failed span has a name and no attributes."""
    if "operation" not in fields and record.name.startswith("chat "):
        fields.update(operation="chat", request_model=clean_name(record.name.removeprefix("chat ")))


# The first match applies.
_DIALECTS = (
    # It outranks the library, since it knows the real host and what a policy wrote into the request.
    Dialect(gateway_marks.INSTRUMENTATION, 110, is_ours=True, is_gateway=True),
    Dialect("thinkmeter", 100, is_ours=True),
    Dialect("com.anthropic.sdk", 90, has_refusal_category=True),
    Dialect("opentelemetry.instrumentation.genai.", 80),
    Dialect("opentelemetry.instrumentation.google_genai", 80),
    *coding_agents.DIALECTS,
    *frameworks.DIALECTS,
    litellm.DIALECT,
    openrouter.DIALECT,
    langfuse.DIALECT,
    Dialect("openinference.", 70),
    Dialect("pydantic-ai", 70),
    Dialect("opentelemetry.instrumentation.openai_v2", 40, loses_caching=True),
    Dialect("@opentelemetry/instrumentation-openai", 50, loses_caching=True),
    # OpenLLMetry
    Dialect("opentelemetry.instrumentation.openai.v", 30, loses_caching=True),
    Dialect("opentelemetry.instrumentation.anthropic", 30, (corrections.streams_count_some_output_twice,)),
    Dialect("opentelemetry.instrumentation.google_generativeai", 30, (corrections.reasoning_is_only_in_the_total,)),
    _openlit("openai", "openai", corrections.streams_without_usage_get_invented_counts),
    _openlit("anthropic", "anthropic", corrections.input_leaves_out_cache),
    _openlit("google_ai_studio", "gcp.gemini", corrections.output_leaves_out_reasoning),
    Dialect("openlit.", 20),
    # The Vercel AI SDK, and anything else that follows the conventions. Haystack's scope is the user's to name.
    Dialect("", 50, attributes={"haystack.*.output": answer_in_json}),
)


@lru_cache(maxsize=1024)
def dialect_of(scope: str) -> Dialect:
    return next(dialect for dialect in _DIALECTS if scope.startswith(dialect.scope))
