"""Needs GEMINI_API_KEY. For Vertex AI, use genai.Client(vertexai=True)."""

from google import genai

import thinkmeter

thinkmeter.instrument()
client = genai.Client()

with thinkmeter.task("clause_review", tenant="acme", policy_version="1"):
    answer = client.models.generate_content(
        model="gemini-3-flash-preview",
        config={"thinking_config": {"thinking_level": "low"}, "max_output_tokens": 4000},
        contents="Is 90 days' notice unusual?",
    )
print(answer.text)
