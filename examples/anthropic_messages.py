"""Needs ANTHROPIC_API_KEY."""

import anthropic

import thinkmeter

thinkmeter.instrument()
client = anthropic.Anthropic()

with thinkmeter.task("clause_review", tenant="acme", policy_version="1"):
    answer = client.messages.create(
        model="claude-sonnet-4-5",
        thinking={"type": "enabled", "budget_tokens": 2000},
        max_tokens=4000,
        messages=[{"role": "user", "content": "Is 90 days' notice unusual?"}],
    )
print("".join(block.text for block in answer.content if block.type == "text"))
