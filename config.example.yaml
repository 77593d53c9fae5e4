## Every setting of Callgate. This file starts as it is: callgate serve --config config.example.yaml
##
## Lines that start with one `#` are optional settings: remove the `# ` to use one. The others show the defaults,
## but for `policy`. Each key also has an environment form, such as CALLGATE_LIMITS__IDLE, which overrides this file.
## Paths are relative to this file, and ${NAME} in a value stands for that environment variable.

## The address that clients connect to. The default is 127.0.0.1:8484, and in the image 0.0.0.0:8484.
# listen: 127.0.0.1:8484

## Serves that address over HTTPS.
# tls:
#   ## A PEM certificate, followed by any intermediate ones.
#   cert_file: tls.crt
#   ## Its PEM private key, with no passphrase.
#   key_file: tls.key
#   ## Enables mTLS: each client needs a certificate issued by one of these PEM CAs. Health probes are exempt.
#   client_ca_file: clients-ca.crt

## A policy file, or preset:NAME. If unset, every call is denied (default deny).
policy: policies/example.yaml

## A policy for each agent. A caller gets the first entry that matches it, and otherwise `policy`. Needs `identity`.
# agents:
#   support:
#     ## Selects callers by `user` or `role`. A caller that acts for an end user is matched by its actor's name.
#     who:
#       ## Names or globs.
#       user: support-*
#       ## Names or globs. One of the caller's roles must match.
#       role: support
#       ## Excludes the callers that match.
#       not: {user: support-test}
#     ## An expression over `caller` that must be true. Give `who`, `if` or both.
#     if: caller.claims.team == "support"
#     ## A policy file, or preset:NAME. Its own `mode`, `default` and `on_deny` apply.
#     policy: preset:assistant

## `signal` reloads the policy, `identity.keys` and the `tls` files on SIGHUP. `watch` also does when their files
## change: use it where no agent can write them.
reload: signal

## The providers. Each is served at /NAME, and `openai` also at /v1. This key replaces all the defaults.
upstreams:
  openai:
    ## The provider's base URL.
    url: https://api.openai.com/v1
    ## A provider key for Callgate to hold; without it, the client's own is forwarded. Off loopback, it needs
    ## `identity.keys` or `identity.jwt`.
    # api_key: ${OPENAI_API_KEY}
  anthropic:
    url: https://api.anthropic.com
  gemini:
    url: https://generativelanguage.googleapis.com
  ## As a default, this one is served only while `listen` is on loopback.
  ollama:
    url: http://127.0.0.1:11434
  # local:
  #   url: https://llm.internal/v1
  #   api_key: ${LOCAL_API_KEY}
  #   ## The header that carries `api_key`, if it is not the API's default.
  #   key_header: api-key
  #   ## Accept the nonstandard finish reasons and stream endings of compatible servers. It never weakens the
  #   ## policy. Off by default, except for Gemini's OpenAI endpoint.
  #   lenient: true
  #   ## Routes to forward that are refused by default; list none that can carry a tool call. `*` stands for one path segment.
  #   pass_through: ["POST /rerank"]
  #   ## PEM certificates to trust for this upstream, instead of the default CAs.
  #   ca_file: internal-ca.pem
  # shop:
  #   ## `mcp` for an MCP server that uses Streamable HTTP, whose endpoint is `url`. The default is `llm`.
  #   protocol: mcp
  #   url: https://shop.internal/mcp
  #   ## The text that the policy sees before each tool's name.
  #   tool_prefix: mcp__shop__
  # bedrock:
  #   url: https://bedrock-runtime.us-east-1.amazonaws.com
  #   ## Load and renew a cloud's default credentials instead of `api_key`: aws, google or azure.
  #   credentials: aws
  #   ## The region to sign for, where the URL does not name it.
  #   aws_region: us-east-1
  #   ## The profile in AWS's config files to sign as.
  #   aws_profile: agents
  # vertex:
  #   url: https://us-east5-aiplatform.googleapis.com
  #   credentials: google
  #   ## The scope of a Google or Entra token, if it is not the default.
  #   token_scope: https://www.googleapis.com/auth/cloud-platform

## The systems that a policy's `lookups` may query, by name.
# services:
#   shop:
#     ## The base URL, to which a lookup's path is appended.
#     url: https://shop.internal/api
#     ## Sent with every lookup. The values are secrets.
#     headers: {Authorization: "Bearer ${SHOP_TOKEN}"}
#     ## PEM certificates to trust for this service, instead of the default CAs.
#     ca_file: internal-ca.pem
#     ## The time limit for one lookup. Past it, the client gets a retryable 503.
#     timeout: 2s

## Client authentication, for rules and approvals. With `keys` or `jwt`, a request without a credential gets a 401.
# identity:
#   ## Callgate keys. `callgate key USER --role ROLE` makes one and prints its entry.
#   keys:
#     - ## The key's SHA-256, in hex. The key itself is stored nowhere.
#       sha256: "0000000000000000000000000000000000000000000000000000000000000000"
#       ## The user that the key authenticates.
#       user: ci-bot
#       ## The user's roles, for role-based rules (RBAC).
#       roles: [deploy]
#       ## Additional user attributes, which a policy's expressions read as `caller.claims`.
#       claims: {team: payments}
#       ## Let the key name the end user in X-Callgate-User. The key's own user is then recorded as the `actor`.
#       impersonate: false
#   ## Accept the JWTs of one issuer, such as an OIDC provider.
#   jwt:
#     ## The URL of its signing keys (JWKS). It must be https, except on loopback.
#     jwks_url: https://id.example/.well-known/jwks.json
#     ## A token's `iss` must be exactly this.
#     issuer: https://id.example/
#     ## A token's `aud` must name this, or one of a list.
#     audience: callgate
#     ## The claim that names the user.
#     user_claim: sub
#     ## The claim that lists the roles. Dots select nested keys, as in realm_access.roles.
#     roles_claim: roles
#     ## How long signing keys are cached.
#     cache: 5m
#     ## PEM certificates to trust for `jwks_url`, instead of the default CAs.
#     ca_file: internal-ca.pem
#   ## Trust X-Callgate-User and X-Callgate-Roles. Ignored if `keys` or `jwt` is set.
#   trust_headers: false

## Timeouts (ms, s, m, h) and size limits (KiB, MiB, GiB).
limits:
  ## Sets `idle` and `total`: short is 30s and 5m, default is 10m and 1h, long is 30m and 6h.
  preset: default
  ## The maximum time without data from the provider. It overrides the preset.
  # idle: 10m
  ## The maximum duration of a request, including any wait for approval. It overrides the preset.
  # total: 1h
  ## How long a client may take to send its request, or leave part of the response unread.
  client: 60s
  ## How long open streams may continue after SIGTERM.
  drain: 25s
  ## The keep-alive interval for a streaming client while calls are buffered.
  keepalive: 10s
  ## The minimum time between two `partial` records of a request.
  progress: 5s
  ## The maximum number of events in one response.
  events: 1000000
  ## The maximum number of tool calls in one response.
  calls: 1000
  ## The maximum size of one event.
  event_bytes: 32MiB
  ## The maximum size of one call's arguments.
  argument_bytes: 8MiB
  ## The maximum size that one response buffers after its first call, and of an unstreamed response.
  held_bytes: 64MiB
  ## The maximum size that all open requests buffer together. Above it, new requests get a 503.
  total_held_bytes: 512MiB
  ## The maximum size of one response.
  reply_bytes: 512MiB
  ## The maximum size of one request body, after decompression.
  request_bytes: 64MiB
  ## The maximum number of concurrent requests and WebSockets. Above it, new ones get a 503 with Retry-After.
  streams: 2000

## The audit log. A call is released only once its record is written (fail closed).
audit:
  ## `stdout`, a file, or a list of these.
  to: stdout
  ## `digests` keeps no values, `arguments` adds those of calls, and `all` adds messages, tool results and claims.
  content: digests
  ## Fields to mask besides credentials, in arguments, results and claims. `*` is any one key, and `**` any depth.
  # mask: [card.number, "**.ssn"]
  ## The size at which a file is renamed to FILE.000001, FILE.000002 and so on. None is ever deleted.
  rotate: 256MiB
  ## Call fsync before releasing a call, so that its record survives a power failure.
  fsync: false
  ## An Ed25519 private key that signs checkpoints. `callgate audit keygen` makes one.
  # signing_key: audit.key
  ## The maximum time between a record and the checkpoint that covers it.
  checkpoint: 60s

## US dollars per million tokens, for providers that report no cost. A key is a model's name or a glob.
# prices:
#   "my-model*":
#     ## Input tokens.
#     input: 2.50
#     ## Output tokens.
#     output: 10
#     ## Input tokens read from the provider's cache. Defaults to `input`.
#     cached_input: 0.25
#     ## Input tokens written to the provider's cache.
#     cache_write: 2.5

## A second listener, for metrics, probes and the console. It is off without this key; a bare `admin:` turns it on.
# admin:
#   ## Its address.
#   listen: 127.0.0.1:8485
#   ## Serves it over HTTPS.
#   tls:
#     ## A PEM certificate, followed by any intermediate ones.
#     cert_file: tls.crt
#     ## Its PEM private key, with no passphrase.
#     key_file: tls.key
#     ## Enables mTLS: each client needs a certificate issued by one of these PEM CAs. Health probes are exempt.
#     client_ca_file: clients-ca.crt
#   ## The bearer token for the console and the admin API. If unset, one is generated and printed at each start.
#   token: ${ADMIN_TOKEN}
#   ## Host names accepted in the Host header, besides localhost and its own address.
#   hosts: [callgate.example]
#   ## The header in which an authenticating proxy forwards the user's JWT, if it is not Authorization.
#   jwt_header: X-Forwarded-Access-Token

## Human-in-the-loop approval of `ask` verdicts. It needs `admin`. If unset, such calls are withheld at once.
# approvals:
#   ## How long a call waits for approval before it is withheld; at most `limits.total`.
#   timeout: 120s
#   ## How long an approval request persists after its HTTP request, and how long its result awaits the same call.
#   keep: 8h
#   ## The default approvers, authenticated by key or JWT. If unset, the admin token can approve.
#   approvers:
#     ## Names or globs.
#     user: ["*@example.com"]
#     ## Names or globs; one of the approver's roles must match.
#     role: [on-call]
#     ## Everyone but these, in the same form.
#     not: {role: contractor}
#     ## An expression over `approver`, `caller`, `tool` and `args`. Anyone for whom it is not true cannot see or resolve the request.
#     if: approver.claims.tenant == caller.claims.tenant
#   ## Enables grants (remembered approvals). Persistent grants are stored in this YAML file.
#   remember_in: remembered.yaml
#   ## The maximum pending approval requests of one caller; all callers share 10 times as many. Further calls get `overloaded`.
#   max_waiting: 100
#   ## Posts each approval request to Slack, with Approve and Deny buttons. Needs the `slack` extra; see docs/slack.md.
#   slack:
#     ## The Slack app's bot token (xoxb-).
#     bot_token: ${SLACK_BOT_TOKEN}
#     ## Its app-level token (xapp-), for Socket Mode.
#     app_token: ${SLACK_APP_TOKEN}
#     ## The channel's ID. The app must be a member.
#     channel: C0123456789
#     ## For each role, the ID or handle of the Slack user group whose members have it.
#     roles: {on-call: S0123456789}
#     ## The base URL of the Web API, which differs for GovSlack.
#     api_url: https://slack.com/api/
#   ## Sends a notification for each approval request.
#   webhook:
#     ## Gets a POST for each. A Slack incoming webhook works as it is.
#     url: ${WEBHOOK_URL}
#     ## Signs each POST; 16 characters or more.
#     secret: ${WEBHOOK_SECRET}
#     ## Send the arguments' values too, and not only their names.
#     arguments: false
#     ## The address that the message links to, where it is not `admin.listen`.
#     console_url: https://callgate.example

## Serves the AuthZEN endpoint, POST /access/v1/evaluation, which a tool asks before it runs a call.
# evaluation: false

## The store for rate limit counters, approvals and retried ids. Without this key they are in a SQLite file in your state directory.
## Give the URL of a Valkey or Redis server that replicas share, or `memory` to start afresh at each restart.
# store: valkey://valkey:6379
