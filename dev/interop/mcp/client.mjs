// The official TypeScript client. argv[2] is a URL or a command, as JSON. Each line of stdin is one request.
import { createInterface } from "node:readline";
import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";
import { z } from "zod";

const { target, replies } = JSON.parse(process.argv[2]);
const client = new Client(
  { name: "interop", version: "1" },
  { capabilities: { sampling: {}, elicitation: { form: {} } }, versionNegotiation: { mode: "auto" } },
);
const notifications = [];
client.fallbackNotificationHandler = async ({ method }) => notifications.push(method);
for (const [method, reply] of Object.entries(replies)) client.setRequestHandler(method, () => reply);
await client.connect(
  Array.isArray(target)
    ? new StdioClientTransport({ command: target[0], args: target.slice(1) })
    : new StreamableHTTPClientTransport(new URL(target)),
);

const operations = {
  get_version: () => client.getNegotiatedProtocolVersion(),
  list_notifications: () => notifications,
  listen_for_tool_changes: async () => Boolean(await client.listen({ toolsListChanged: true })),
  list_tools: () => client.listTools(),
  send_request: (method, params) => client.request({ method, params }, z.looseObject({})),
  async call_tool(name, values, cancelsOnProgress) {
    const controller = new AbortController();
    const progress = [];
    const onprogress = (each) => {
      progress.push([each.progress, each.total ?? null, each.message ?? null]);
      if (cancelsOnProgress) controller.abort();
    };
    try {
      return { ...(await client.callTool({ name, arguments: values }, { onprogress, signal: controller.signal })), progress };
    } catch (error) {
      if (controller.signal.aborted) return { progress };
      throw error;
    }
  },
};

for await (const line of createInterface({ input: process.stdin })) {
  const [operation, ...values] = JSON.parse(line);
  try {
    console.log(JSON.stringify(await operations[operation](...values)));
  } catch (error) {
    console.log(JSON.stringify({ error: { code: error.code, message: error.message } }));
  }
}
await client.close();
