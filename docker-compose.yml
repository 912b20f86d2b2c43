name: refund-agent

x-agent: &agent
  build: .
  init: true
  restart: unless-stopped
  env_file:
    - path: .env
      required: false
      # Compose would take a `$` in a token for a variable. deploy/entrypoint.py reads the values.
      format: raw
  # These win over .env, whose addresses and folders are those of the host.
  environment:
    REFUND_AGENT_RAW_ENV: "1"
    DATABASE_URL: postgresql://refund_agent:${POSTGRES_PASSWORD:-refund_agent}@postgres:5432/refund_agent
    TEMPORAL_ADDRESS: temporal:7233
    TEMPORAL_NAMESPACE: ${TEMPORAL_NAMESPACE:-default}
    # That server is plain. A key, certificates or a profile in .env are for another one.
    TEMPORAL_TLS: "false"
    TEMPORAL_API_KEY: ""
    TEMPORAL_PROFILE: ""
    TEMPORAL_UI_URL: http://127.0.0.1:${TEMPORAL_UI_PORT:-8233}
    REFUND_AGENT_HOME: /home/agent/data
    REFUND_AGENT_CACHE: /home/agent/cache
    REFUND_AGENT_METRICS_ADDRESS: 0.0.0.0:9464
  volumes:
    - agent:/home/agent
  depends_on:
    postgres:
      condition: service_healthy
    temporal:
      condition: service_healthy

services:
  # Not published: only the containers below reach it.
  postgres:
    # The newest 17. Another major version could not open the volume, and another Debian could
    # sort its indexes differently.
    image: postgres:17-bookworm
    command: [postgres, -c, max_connections=200]
    restart: unless-stopped
    environment:
      POSTGRES_USER: refund_agent
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:-refund_agent}
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      # Over TCP, because the image's first-time set-up already answers on the socket.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=refund_agent]
      interval: 3s
      retries: 30

  # The development server.
  temporal:
    # It has no migrations for its SQLite file, so it stays on the line that made the volume.
    image: temporalio/temporal:1.7.3
    command:
      - server
      - start-dev
      - --ip=0.0.0.0
      - --namespace=${TEMPORAL_NAMESPACE:-default}
      - --headless
      - --db-filename=/home/temporal/temporal.db
      - --sqlite-pragma=journal_mode=WAL
      - --dynamic-config-value=history.transferProcessorMaxPollRPS=1000
      - --dynamic-config-value=system.enableActivityEagerExecution=true
    restart: unless-stopped
    environment:
      TEMPORAL_VERSION_CHECK_DISABLED: "1"
    ports:
      - 127.0.0.1:${TEMPORAL_PORT:-7233}:7233
    volumes:
      # The only folder that the image's user can write to.
      - temporal:/home/temporal
    healthcheck:
      # No server flag raises the retention from one day, so the first check that passes does.
      test:
        - CMD-SHELL
        - >-
          temporal operator cluster health --address=127.0.0.1:7233 &&
          { test -e /home/temporal/retention-set${TEMPORAL_NAMESPACE:-} ||
          { temporal operator namespace update --address=127.0.0.1:7233
          --namespace=${TEMPORAL_NAMESPACE:-default} --retention=2160h &&
          touch /home/temporal/retention-set${TEMPORAL_NAMESPACE:-}; }; }
      interval: 3s
      retries: 30

  # The development server's own UI cannot be told to send the console's cookie to the codec.
  temporal-ui:
    image: temporalio/ui:2.56.0
    restart: unless-stopped
    environment:
      TEMPORAL_ADDRESS: temporal:7233
      TEMPORAL_DEFAULT_NAMESPACE: ${TEMPORAL_NAMESPACE:-default}
      # The browser calls it, with the cookie of the console's sign-in.
      TEMPORAL_CODEC_ENDPOINT: ${REFUND_AGENT_HISTORY_KEY:+${REFUND_AGENT_CONSOLE_URL:-http://127.0.0.1:${CONSOLE_PORT:-8000}}/codec}
      TEMPORAL_CODEC_INCLUDE_CREDENTIALS: "true"
      # It is served over plain HTTP, on loopback.
      TEMPORAL_CSRF_COOKIE_INSECURE: "true"
    ports:
      - 127.0.0.1:${TEMPORAL_UI_PORT:-8233}:8080
    depends_on:
      temporal:
        condition: service_healthy

  worker:
    <<: *agent
    command: [worker]
    # The longest send timeout that the settings allow, and time to record the outcome.
    stop_grace_period: 135s
    healthcheck:
      # The gauge appears once the worker has connected to Temporal and read the ledger.
      test:
        - CMD
        - python
        - -c
        - import urllib.request as web; assert b"oldest_unknown" in web.urlopen("http://127.0.0.1:9464/metrics", timeout=5).read()
      interval: 5s
      retries: 12

  console:
    <<: *agent
    command: [serve, --host, 0.0.0.0, --port, "8000"]
    ports:
      - 127.0.0.1:${CONSOLE_PORT:-8000}:8000
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - import urllib.request; urllib.request.urlopen("http://127.0.0.1:8000/healthz", timeout=5)
      interval: 5s
      retries: 12

volumes:
  postgres:
  temporal:
  agent:
