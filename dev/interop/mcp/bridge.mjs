// Serves the stdio server in argv over Streamable HTTP on $PORT, with one process for each session.
import { randomUUID } from "node:crypto";
import { createServer } from "node:http";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { StreamableHTTPServerTransport } from "@modelcontextprotocol/sdk/server/streamableHttp.js";

const [command, ...args] = process.argv.slice(2);
const sessions = new Map();

function createSession() {
  const server = new StdioClientTransport({ command, args });
  const session = new StreamableHTTPServerTransport({
    sessionIdGenerator: randomUUID,
    async onsessioninitialized(id) {
      sessions.set(id, session);
      await server.start();
    },
  });
  session.onmessage = (message) => server.send(message);
  server.onmessage = (message) => session.send(message).catch(console.error);
  session.onclose = () => server.close();
  return session;
}

createServer((request, response) =>
  (sessions.get(request.headers["mcp-session-id"]) ?? createSession()).handleRequest(request, response),
).listen(process.env.PORT, "127.0.0.1");
