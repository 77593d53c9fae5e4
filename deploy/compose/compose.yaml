# An app and Callgate in one network namespace. Only Callgate gets the provider key.
#
#   APP_IMAGE=your-app OPENAI_API_KEY=... docker compose up --build
name: callgate

services:
  callgate:
    build: ../..
    image: callgate:0.3.0
    environment:
      CALLGATE_CONFIG: /etc/callgate/config.yaml
      OPENAI_API_KEY: ${OPENAI_API_KEY:?set it to the provider key}
      XDG_STATE_HOME: /var/lib/callgate # rate limit counters persist across containers
    volumes:
      - ./callgate:/etc/callgate:ro
      - state:/var/lib/callgate
    # The namespace is this service's, so the app's own ports are published here. Callgate's is not.
    # ports: ["127.0.0.1:3000:3000"]
    healthcheck:
      test: [CMD, python, /opt/callgate/probe.py, "http://127.0.0.1:8484/readyz"]
      interval: 10s
      timeout: 5s
      start_period: 20s
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    stop_grace_period: 35s # longer than limits.drain
    restart: unless-stopped

  app:
    image: ${APP_IMAGE:?set it to the image of your app}
    network_mode: service:callgate
    depends_on:
      callgate: {condition: service_healthy, restart: true}
    environment:
      OPENAI_BASE_URL: http://127.0.0.1:8484/v1
      OPENAI_API_KEY: held-by-callgate # SDKs require a value

volumes:
  state:
