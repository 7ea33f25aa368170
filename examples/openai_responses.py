"""Needs OPENAI_API_KEY. For Azure, use openai.AzureOpenAI."""

import openai

import thinkmeter

thinkmeter.instrument()
client = openai.OpenAI()

with thinkmeter.task("clause_review", tenant="acme", policy_version="1"):
    answer = client.responses.create(
        model="gpt-5.5", reasoning={"effort": "low"}, max_output_tokens=4000, input="Is 90 days' notice unusual?"
    )
print(answer.output_text)
