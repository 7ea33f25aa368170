"""Needs AWS credentials and AWS_DEFAULT_REGION. A boto3 client works the same way."""

import botocore.session

import thinkmeter

thinkmeter.instrument()
client = botocore.session.get_session().create_client("bedrock-runtime")

with thinkmeter.task("clause_review", tenant="acme", policy_version="1"):
    answer = client.converse(
        modelId="us.anthropic.claude-sonnet-4-5-20250929-v1:0",
        additionalModelRequestFields={"thinking": {"type": "enabled", "budget_tokens": 2000}},
        inferenceConfig={"maxTokens": 4000},
        messages=[{"role": "user", "content": [{"text": "Is 90 days' notice unusual?"}]}],
    )
print("".join(block.get("text", "") for block in answer["output"]["message"]["content"]))
