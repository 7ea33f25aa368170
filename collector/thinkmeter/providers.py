"""One name for each provider and model, whatever a host, an instrumentation or a config file calls it."""

import re
from functools import lru_cache

# The OpenTelemetry GenAI conventions' values, where they have one.
_SPELLINGS = {
    "azure.ai.openai": ("azure", "azure_openai", "az.ai.openai", "azure.ai.inference", "az.ai.inference"),
    "gcp.gemini": ("gemini", "google", "google-gla", "gcp.gen_ai", "google_genai", "google.generative-ai"),
    "gcp.vertex_ai": ("vertex", "vertexai", "vertex_ai", "google-vertex", "google.vertex"),
    "aws.bedrock": ("aws", "bedrock", "aws_bedrock", "amazon-bedrock"),
    "x_ai": ("xai", "x-ai"),
    "mistral_ai": ("mistral", "mistralai"),
}
_NAMES = {spelling: name for name, spellings in _SPELLINGS.items() for spelling in (name, *spellings)}
# The Vercel AI SDK appends the API to the provider's name.
_API_SUFFIXES = (".responses", ".chat", ".messages", ".completion", ".embedding")

_HOST_ENDINGS = {
    "api.openai.com": "openai",
    ".openai.azure.com": "azure.ai.openai",
    ".ai.azure.com": "azure.ai.openai",
    ".cognitiveservices.azure.com": "azure.ai.openai",
    "api.anthropic.com": "anthropic",
    "generativelanguage.googleapis.com": "gcp.gemini",
    "aiplatform.googleapis.com": "gcp.vertex_ai",
    ".rep.googleapis.com": "gcp.vertex_ai",
    "openrouter.ai": "openrouter",
    "api.x.ai": "x_ai",
    "api.deepseek.com": "deepseek",
    "api.groq.com": "groq",
    "api.mistral.ai": "mistral_ai",
    "api.perplexity.ai": "perplexity",
    "api.z.ai": "zai",
    "api.together.xyz": "together",
    "api.together.ai": "together",
    "api.fireworks.ai": "fireworks",
    "api.cerebras.ai": "cerebras",
    "api.cohere.ai": "cohere",
    "api.cohere.com": "cohere",
    "api.moonshot.ai": "moonshotai",
    "api.minimax.io": "minimax",
    "api.novita.ai": "novita",
    "api.voyageai.com": "voyageai",
    "router.huggingface.co": "huggingface",
}

# Each makes a name plainer than the one before: a path, a routing variant, a Bedrock region and version, a date.
_PLAINER = [
    re.compile(r"^(?:.*/)?models/|^arn:.*:(?:inference-profile|foundation-model)/"),
    re.compile(r":(?:nitro|floor|online|exacto)$"),
    re.compile(r"^(?:[a-z-]+\.)?(?:anthropic|amazon|meta|openai|mistral|deepseek|qwen)\.|-v\d+:\d+$"),
    re.compile(r"[-@]20\d\d-?\d\d-?\d\d$"),
]


@lru_cache(maxsize=1024)
def provider_name(spelling: str) -> str:
    name = spelling.strip().lower()
    for suffix in _API_SUFFIXES:
        name = name.removesuffix(suffix)
    return _NAMES.get(name, name)


@lru_cache(maxsize=1024)
def provider_at(host: str) -> str | None:
    """The provider that owns this host, if it is a public one."""
    if host.startswith(("bedrock-runtime", "bedrock-mantle")):
        return "aws.bedrock"
    return next((name for ending, name in _HOST_ENDINGS.items() if host.endswith(ending)), None)


def plain_names(model: str) -> list[str]:
    """The name as given, then ever plainer forms of it."""
    names = [model.lower()]
    for pattern in _PLAINER:
        names.append(pattern.sub("", names[-1]))
    return list(dict.fromkeys(names))
