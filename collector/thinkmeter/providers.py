"""One name for each provider and model, whatever a host, an instrumentation or a config file calls it."""

import re
from functools import lru_cache

# The OpenTelemetry GenAI conventions' values, where they have one.
_SPELLINGS = {
    "azure.ai.openai": ("azure", "azure_openai", "azure_ai", "az.ai.openai", "azure.ai.inference", "az.ai.inference"),
    "gcp.gemini": ("gemini", "google", "google-gla", "gcp.gen_ai", "google_genai", "google.generative-ai", "googleai"),
    "gcp.vertex_ai": (
        "vertex",
        "vertexai",
        "vertex_ai",
        "vertex_ai_beta",
        "google-vertex",
        "google.vertex",
        "google_vertexai",
    ),
    "aws.bedrock": ("aws", "bedrock", "aws_bedrock", "amazon-bedrock", "amazon_bedrock", "bedrock_converse"),
    "x_ai": ("xai", "x-ai"),
    "mistral_ai": ("mistral", "mistralai"),
    "voyageai": ("voyage",),
    "together": ("together_ai",),
    "fireworks": ("fireworks_ai",),
    "cohere": ("cohere_chat",),
    "moonshotai": ("moonshot",),
    "ollama": ("ollama_chat",),
    "openai": ("text-completion-openai",),
}
_NAMES = {spelling: name for name, spellings in _SPELLINGS.items() for spelling in (name, *spellings)}
# The Vercel AI SDK appends the API to the provider's name.
_API_SUFFIXES = (".responses", ".chat", ".messages", ".completion", ".embedding")

# A host may have anything before these. A `region` group is a region that the application chose.
_HOSTS = {
    r"(?:(?P<region>\w+)\.)?api\.openai\.com": "openai",
    r"(?:openai|ai|cognitiveservices)\.azure\.com": "azure.ai.openai",
    r"api\.anthropic\.com|claude\.googleapis\.com|aws-external-anthropic\.[\w-]+\.api\.aws": "anthropic",
    r"generativelanguage\.googleapis\.com": "gcp.gemini",
    r"(?:[\w-]+-)?aiplatform\.(?:mtls\.|[\w-]+\.rep\.)?googleapis\.com": "gcp.vertex_ai",
    r"bedrock-(?:runtime|mantle|agent-runtime)[\w.-]*|bedrock(?:-fips)?\.[\w-]+\.amazonaws\.com": "aws.bedrock",
    r"openrouter\.ai": "openrouter",
    r"(?:(?P<region>[\w-]+)\.)?api\.x\.ai": "x_ai",
    r"api\.deepseek\.com": "deepseek",
    r"api\.groq\.com": "groq",
    r"(?:api|codestral)\.(?:(?P<region>\w+)\.)?mistral\.ai": "mistral_ai",
    r"api\.perplexity\.ai": "perplexity",
    r"api\.z\.ai": "zai",
    r"open\.bigmodel\.cn": "zhipuai",
    r"api\.together\.(?:xyz|ai)": "together",
    r"api\.fireworks\.ai": "fireworks",
    r"api\.cerebras\.ai": "cerebras",
    r"api\.cohere\.(?:ai|com)": "cohere",
    r"api\.moonshot\.(?:ai|cn)": "moonshotai",
    r"api\.minimax\.io|api\.minimaxi\.com": "minimax",
    r"api\.novita\.ai": "novita",
    r"(?:api\.voyageai|ai\.mongodb)\.com": "voyageai",
    r"router\.huggingface\.co": "huggingface",
    r"dashscope(?:-\w+)?\.aliyuncs\.com|maas\.aliyuncs\.com": "alibaba",
    r"ark\.[\w-]+\.(?:volces|bytepluses)\.com": "volcengine",
    r"qianfan\.baidubce\.com": "baidu",
    r"api\.siliconflow\.(?:cn|com)": "siliconflow",
    r"api\.(?:studio|tokenfactory)\.nebius\.(?:ai|com)": "nebius",
    r"api\.deepinfra\.com": "deepinfra",
    r"api\.sambanova\.ai": "sambanova",
    r"integrate\.api\.nvidia\.com": "nvidia",
    r"inference\.baseten\.co": "baseten",
    r"api\.meta\.ai": "meta",
    r"api\.(?:[\w.]+\.)?elevenlabs\.io": "elevenlabs",
    r"ai-gateway\.vercel\.sh": "vercel",
    r"ollama\.com": "ollama",
}
_HOST_PATTERNS = {re.compile(rf"(?:^|\.)(?:{pattern})$"): name for pattern, name in _HOSTS.items()}

PUBLIC_PROVIDERS = frozenset(_HOSTS.values())
BILLERS = ("openrouter", "x_ai", "perplexity")
"""These put their own charge in an answer's usage."""
# Only names that one provider alone serves under that spelling. Open models run anywhere.
_MODELS = {
    r"arn:aws:bedrock": "aws.bedrock",
    r"(?:[a-z-]+\.)?(?:anthropic|amazon|meta|openai|mistral|deepseek|qwen|cohere)\.[a-z]": "aws.bedrock",
    r"claude-.*@|projects/.*/models/": "gcp.vertex_ai",
    r"claude-": "anthropic",
    r"gpt-(?!oss)|o\d(?:-|$)|chatgpt-|codex-|text-embedding-(?:3|ada)": "openai",
    r"(?:models/)?gemini-": "gcp.gemini",
    r"grok-": "x_ai",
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
def provider_at(host: str) -> tuple[str | None, str | None]:
    """The provider that owns this host, if it is a public one, and the region that the host stands for."""
    for pattern, name in _HOST_PATTERNS.items():
        if match := pattern.search(host):
            return name, match.groupdict().get("region")
    return None, None


@lru_cache(maxsize=1024)
def provider_of_model(model: str) -> tuple[str, str]:
    """The provider that a model's name shows, or "", and the name without a prefix such as `bedrock/`."""
    prefix, _, rest = model.partition("/")
    if rest and (provider := provider_name(prefix)) in PUBLIC_PROVIDERS:
        return provider, rest
    return next((name for pattern, name in _MODELS.items() if re.match(pattern, model.lower())), ""), model


def plain_names(model: str) -> list[str]:
    """The name as given, then ever plainer forms of it."""
    names = [model.lower()]
    for pattern in _PLAINER:
        names.append(pattern.sub("", names[-1]))
    return list(dict.fromkeys(names))


@lru_cache(maxsize=4096)
def plain_model(model: str) -> str:
    """What two reports of one call agree on."""
    return plain_names(model)[-1].rpartition("/")[2]
