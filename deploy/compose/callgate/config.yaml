listen: 127.0.0.1:8484
policy: policy.yaml # reload it with: docker compose kill -s HUP callgate
upstreams:
  openai:
    url: https://api.openai.com/v1
    api_key: ${OPENAI_API_KEY}
