# A fleet that holds the provider key, admits apps by their JWTs, enables human-in-the-loop approval, and guards tools.
image:
  repository: registry.example/callgate
config:
  upstreams:
    openai:
      url: https://api.openai.com/v1
      api_key: ${OPENAI_API_KEY}
    # An MCP server, which its clients reach at http://callgate:8484/orders.
    orders:
      protocol: mcp
      url: http://orders.shop.svc:8000/mcp
      tool_prefix: mcp__orders__
  # The AuthZEN endpoint, for tools that run inside an app.
  evaluation: true
  # The systems that a policy's lookups may query.
  services:
    shop: {url: "http://api.shop.svc:8000"}
  # Each agent's policy is under `files`. Other callers get `policy`.
  agents:
    operations:
      who: {role: operations}
      policy: operations.yaml
  identity:
    # Name your own issuer here, or list the entries that `callgate key USER` prints under `keys`.
    jwt:
      jwks_url: https://id.example/.well-known/jwks.json
      issuer: https://id.example/
      audience: callgate
      roles_claim: groups
  approvals:
    timeout: 30s
    keep: 8h
files:
  operations.yaml: |
    version: 1
    mode: watch
    rules:
      - allow: "mcp__orders__*"
      - {ask: "mcp__orders__*", if: annotations.destructiveHint}
policy: |
  version: 1
  default: deny
  rules:
    - allow: get_weather
    - id: refunds
      allow: refund
      who: {role: support}
      limit: 20/hour
      otherwise: ask
  tests:
    - {call: get_weather, expect: allow}
    - {call: refund, as: {user: ann, roles: [support]}, expect: allow}
    - {call: refund, as: {user: bob}, expect: deny}
