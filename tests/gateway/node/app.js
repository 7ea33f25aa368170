// An application that uses one SDK through the gateway. It prints what it got from each of four calls.
import Anthropic from "@anthropic-ai/sdk";
import { createAnthropic } from "@ai-sdk/anthropic";
import { createGoogleGenerativeAI } from "@ai-sdk/google";
import { createOpenAI } from "@ai-sdk/openai";
import { generateText, streamText } from "ai";
import OpenAI from "openai";

const [gateway, sdk, tenant] = process.argv.slice(2);
const model = "house-model";
const apiKey = "SECRET-KEY";
let requests = 0;
const counting = { apiKey, fetch: (...given) => (requests++, fetch(...given)) };

function withOpenAI() {
  const client = new OpenAI({ baseURL: `${gateway}/openai/v1`, ...counting });
  const request = (input, effort) => ({ model, input, reasoning: { effort }, max_output_tokens: 4000 });
  return {
    ask: async (input, effort, headers) => (await client.responses.create(request(input, effort), { headers })).output_text,
    async stream(input, effort, headers) {
      return (await client.responses.stream(request(input, effort), { headers }).finalResponse()).status;
    },
  };
}

function withAnthropic() {
  const client = new Anthropic({ baseURL: `${gateway}/anthropic`, ...counting });
  const request = (content, effort) => ({
    model,
    max_tokens: 4000,
    output_config: { effort },
    messages: [{ role: "user", content }],
  });
  return {
    ask: async (input, effort, headers) => (await client.messages.create(request(input, effort), { headers })).content[0].text,
    async stream(input, effort, headers) {
      return (await client.messages.stream(request(input, effort), { headers }).finalMessage()).stop_reason;
    },
  };
}

function withVercel(create, path, optionsFor) {
  const provider = create({ baseURL: `${gateway}${path}`, ...counting });
  const request = (prompt, effort, headers) => ({
    model: provider(model),
    prompt,
    headers,
    maxOutputTokens: 4000,
    providerOptions: optionsFor(effort),
  });
  return {
    ask: async (...given) => (await generateText(request(...given))).text,
    stream: async (...given) => await streamText(request(...given)).finishReason,
  };
}

const { ask, stream } = {
  openai: withOpenAI,
  anthropic: withAnthropic,
  "ai-openai": () =>
    withVercel(createOpenAI, "/openai/v1", (reasoningEffort) => ({ openai: { reasoningEffort, forceReasoning: true } })),
  "ai-anthropic": () => withVercel(createAnthropic, "/anthropic/v1", (effort) => ({ anthropic: { effort } })),
  "ai-google": () =>
    withVercel(createGoogleGenerativeAI, "/gemini/v1beta", (thinkingLevel) => ({
      google: { thinkingConfig: { thinkingLevel } },
    })),
}[sdk]();

const labels = (id, version, more) => ({
  "Thinkmeter-Task-Type": "review",
  "Thinkmeter-Task-Id": id,
  "Thinkmeter-Tenant": tenant,
  "Thinkmeter-Policy-Version": version,
  "Thinkmeter-Outcome": "success",
  ...more,
});

const got = [
  await ask("answer", "low", labels("1", "1")),
  await stream("run out", "high", labels("2", "2")),
  await stream("decline", "low", labels("3", "1")),
  // Its cap is more than this team's budget allows.
  await ask("answer", "low", labels("4", "1", { "Thinkmeter-Team": "thrifty", "Thinkmeter-User": tenant })).catch(
    (error) => [error.status ?? error.statusCode, /daily budget/.test(error.message)],
  ),
];
console.log(JSON.stringify({ got, requests }));
