// The JavaScript counterpart of frameworks.py. Reads one JSON job per line, and prints its outcome.
import { createInterface } from "node:readline";
import { createAnthropic } from "@ai-sdk/anthropic";
import { createGoogleGenerativeAI } from "@ai-sdk/google";
import { createOpenAI } from "@ai-sdk/openai";
import Anthropic from "@anthropic-ai/sdk";
import { betaTool } from "@anthropic-ai/sdk/helpers/beta/json-schema";
import { GoogleGenAI } from "@google/genai";
import { generateText, jsonSchema, stepCountIs, streamText } from "ai";
import OpenAI from "openai";

const model = "demo";
const apiKey = "dummy";
const name = "read_file";
const description = "Read a file.";
const parameters = { type: "object", properties: { path: { type: "string" } }, required: ["path"] };

function createOpenaiChatClient({ url, streamed }, run) {
  const client = new OpenAI({ baseURL: url, apiKey });
  const tools = [{ type: "function", function: { name, description, parameters, parse: JSON.parse, function: run } }];
  let messages = [];
  return async (content) => {
    messages.push({ role: "user", content });
    const runner = client.chat.completions.runTools({ model, messages, tools, stream: streamed });
    const text = await runner.finalContent();
    messages = runner.messages;
    return text;
  };
}

function createOpenaiResponsesClient({ url, streamed }, run) {
  const { responses } = new OpenAI({ baseURL: url, apiKey });
  const request = { model, store: false, input: [], tools: [{ type: "function", name, description, parameters }] };
  return async (content) => {
    request.input.push({ role: "user", content });
    for (;;) {
      const response = await (streamed ? responses.stream(request).finalResponse() : responses.create(request));
      const calls = response.output.filter((item) => item.type === "function_call");
      request.input.push(...response.output);
      if (!calls.length) return response.output_text;
      for (const { call_id, arguments: text } of calls) {
        request.input.push({ type: "function_call_output", call_id, output: run(JSON.parse(text)) });
      }
    }
  };
}

function createAnthropicClient({ url, streamed, thread }, run) {
  const client = new Anthropic({ baseURL: url, apiKey });
  const tools = [betaTool({ name, description, inputSchema: parameters, run })];
  let messages = [];
  return async (content) => {
    messages.push({ role: "user", content });
    const request = { model, max_tokens: 100, messages, tools, thread, stream: streamed };
    const runner = client.beta.messages.toolRunner(request);
    const message = await runner.runUntilDone();
    messages = [...runner.params.messages];
    return message.content.map((block) => block.text ?? "").join("");
  };
}

function createGenaiClient({ url, streamed }, run) {
  const tool = {
    tool: async () => ({ functionDeclarations: [{ name, description, parametersJsonSchema: parameters }] }),
    callTool: async (calls) => calls.map(({ args }) => ({ functionResponse: { name, response: { text: run(args) } } })),
  };
  const client = new GoogleGenAI({ apiKey, httpOptions: { baseUrl: url } });
  const chat = client.chats.create({ model, config: { tools: [tool] } });
  return async (message) => {
    if (!streamed) return (await chat.sendMessage({ message })).text;
    const chunks = await Array.fromAsync(await chat.sendMessageStream({ message }));
    const parts = chunks.flatMap((chunk) => chunk.candidates?.[0].content?.parts ?? []);
    return parts.map((part) => (part.thought ? "" : (part.text ?? ""))).join("");
  };
}

function createAiSdkClient({ url, api, streamed }, execute) {
  const provider = {
    chat: createOpenAI({ baseURL: url, apiKey }).chat,
    responses: createOpenAI({ baseURL: url, apiKey }).responses,
    anthropic: createAnthropic({ baseURL: `${url}/v1`, apiKey }),
    gemini: createGoogleGenerativeAI({ baseURL: `${url}/v1beta`, apiKey }),
  }[api];
  const tools = { [name]: { description, inputSchema: jsonSchema(parameters), execute } };
  const request = { model: provider(model), messages: [], tools, stopWhen: stepCountIs(5), maxOutputTokens: 100 };
  return async (content) => {
    request.messages.push({ role: "user", content });
    const result = streamed ? streamText({ ...request, onError() {} }) : await generateText(request);
    // The stream is read to its end first, so that a call after the error would still run.
    const failure = streamed && (await Array.fromAsync(result.fullStream)).find((part) => part.type === "error");
    if (failure) throw failure.error;
    request.messages.push(...(await result.responseMessages));
    return result.text;
  };
}

const clients = {
  openai: (job, run) => (job.api === "chat" ? createOpenaiChatClient : createOpenaiResponsesClient)(job, run),
  "@anthropic-ai/sdk": createAnthropicClient,
  "@google/genai": createGenaiClient,
  ai: createAiSdkClient,
};

for await (const line of createInterface({ input: process.stdin })) {
  const job = JSON.parse(line);
  const outcome = { ran: [], texts: [], error: null };
  const sendPrompt = clients[job.client](job, ({ path }) => {
    outcome.ran.push(path);
    return `contents of ${path}`;
  });
  try {
    for (const prompt of job.prompts) outcome.texts.push(await sendPrompt(prompt));
  } catch (error) {
    outcome.error = { name: error.constructor.name, message: error.message };
  }
  process.stdout.write(`${JSON.stringify(outcome)}\n`);
}
