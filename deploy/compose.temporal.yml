# Temporal's production server, in place of the development server.

x-admin-tools: &admin-tools
  # Keep it at the server's version: it holds the schema that the server needs.
  image: temporalio/admin-tools:1.32.2
  restart: "no"

x-after-namespace: &after-namespace
  depends_on:
    temporal-namespace:
      condition: service_completed_successfully

services:
  worker: *after-namespace
  console: *after-namespace
  temporal-ui: *after-namespace

  # Apart from the ledger's, so that restoring one does not roll the other back.
  temporal-postgres:
    image: postgres:17-bookworm
    # Each of the server's four parts opens up to 30 connections.
    command: [postgres, -c, max_connections=200]
    restart: unless-stopped
    environment:
      POSTGRES_USER: temporal
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:-refund_agent}
    volumes:
      - temporal-postgres:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=temporal]
      interval: 3s
      retries: 30

  # Runs at every start. Each step leaves alone what is already there.
  temporal-schema:
    <<: *admin-tools
    environment:
      SQL_PLUGIN: postgres12
      SQL_HOST: temporal-postgres
      SQL_PORT: "5432"
      SQL_USER: temporal
      SQL_PASSWORD: ${POSTGRES_PASSWORD:-refund_agent}
    command:
      - sh
      - -ec
      - |
        migrate() {
          temporal-sql-tool --database "$$1" create-database
          temporal-sql-tool --database "$$1" setup-schema --version 0.0
          temporal-sql-tool --database "$$1" update-schema --schema-dir "/etc/temporal/schema/postgresql/v12/$$2/versioned"
        }
        migrate temporal temporal
        migrate temporal_visibility visibility
    depends_on:
      temporal-postgres:
        condition: service_healthy

  temporal:
    image: temporalio/server:1.32.2
    command: !reset null
    environment: !override
      DB: postgres12
      DB_PORT: "5432"
      POSTGRES_SEEDS: temporal-postgres
      POSTGRES_USER: temporal
      POSTGRES_PWD: ${POSTGRES_PASSWORD:-refund_agent}
      BIND_ON_IP: 0.0.0.0
      # It cannot be changed after the first start, and the default of 4 leaves no room to grow.
      NUM_HISTORY_SHARDS: "128"
      DYNAMIC_CONFIG_FILE_PATH: /etc/temporal/tuning.yaml
    configs:
      - source: temporal-tuning
        target: /etc/temporal/tuning.yaml
    ports: !override
      - 127.0.0.1:${TEMPORAL_PORT:-7233}:7233
    volumes: !reset null
    healthcheck:
      # The image has no Temporal CLI.
      test: [CMD, nc, -z, 127.0.0.1, "7233"]
    depends_on:
      temporal-schema:
        condition: service_completed_successfully

  temporal-namespace:
    <<: *admin-tools
    environment:
      TEMPORAL_ADDRESS: temporal:7233
      TEMPORAL_NAMESPACE: ${TEMPORAL_NAMESPACE:-default}
    command:
      - sh
      - -c
      - |
        # The server takes some seconds to serve, and then to notice a namespace or an attribute.
        # Making what exists fails, so only the query at the end decides.
        for try in $$(seq 60); do
          temporal operator namespace create --namespace "$$TEMPORAL_NAMESPACE" --retention 2160h
          for name in AgentProfile AgentState AgentStopReason; do
            temporal operator search-attribute create --name "$$name" --type Keyword
          done
          temporal workflow count --query "AgentProfile='' and AgentState='' and AgentStopReason=''" && exit
          sleep 2
        done
        exit 1
    depends_on:
      temporal:
        condition: service_healthy

configs:
  temporal-tuning:
    content: |
      history.transferProcessorMaxPollRPS: [{value: 1000}]
      system.enableActivityEagerExecution: [{value: true}]

volumes:
  temporal-postgres:
