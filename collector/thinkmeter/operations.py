"""The kinds of call, and what each instrumentation calls them."""

TEXT_OPERATIONS = ("chat", "generate_content", "text_completion", "realtime")
"""Only these have a level of reasoning, or an answer that can be empty or cut off."""
INPUT_ONLY_OPERATIONS = ("embeddings", "rerank")
"""These have no output tokens to count or to cap."""
UNKNOWN = "unknown"
"""A request to a provider that the library cannot read."""
_OTHERS = ("embeddings", "rerank", "image_generation", "image_edit", "transcription", "speech", "ocr", UNKNOWN)

CALL_OPERATIONS = {
    **{name: name for name in (*TEXT_OPERATIONS, *_OTHERS)},
    "LLM": "chat",
    "llm": "chat",
    "generation": "chat",
    "EMBEDDING": "embeddings",
    "completion": "text_completion",
    "embedding": "embeddings",
    "ai.generateText.doGenerate": "chat",
    "ai.streamText.doStream": "chat",
    "ai.generateObject.doGenerate": "chat",
    "ai.streamObject.doStream": "chat",
    "ai.embed.doEmbed": "embeddings",
    "ai.embedMany.doEmbed": "embeddings",
}
FETCH_OPERATION = "fetch_response"
"""Its counts are those of an earlier call."""
TOOL_OPERATIONS = frozenset({"execute_tool", "TOOL", "tool", "ai.toolCall"})
AGENT_OPERATIONS = frozenset(
    {"invoke_agent", "invoke_workflow", "AGENT", "CHAIN", "agent", "chain", "workflow"}
    | {"ai.generateText", "ai.streamText", "ai.generateObject", "ai.streamObject"}
)
