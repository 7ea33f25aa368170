"""Needs OPENROUTER_API_KEY."""

import os

import openai

import thinkmeter

thinkmeter.instrument()
client = openai.OpenAI(
    base_url=os.environ.get("OPENROUTER_BASE_URL", "https://openrouter.ai/api/v1"),
    api_key=os.environ["OPENROUTER_API_KEY"],
)

with thinkmeter.task("clause_review", tenant="acme", policy_version="1"):
    answer = client.chat.completions.create(
        model="openai/gpt-5.5",
        extra_body={"reasoning": {"effort": "low"}},
        max_tokens=4000,
        messages=[{"role": "user", "content": "Is 90 days' notice unusual?"}],
    )
print(answer.choices[0].message.content)
