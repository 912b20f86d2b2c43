# Temporal Cloud, or any cluster outside Compose: Temporal's variables come from .env.

services:
  temporal: !reset null
  temporal-ui: !reset null

  # Written out twice, because older versions of Compose lose a `!reset` behind a YAML anchor.
  worker:
    environment:
      # Without it, each container would start a Temporal of its own.
      TEMPORAL_ADDRESS: ${TEMPORAL_ADDRESS:?set it in .env, as NAMESPACE.ACCOUNT.tmprl.cloud:7233}
      TEMPORAL_TLS: !reset null
      TEMPORAL_API_KEY: !reset null
      TEMPORAL_UI_URL: !reset null
    depends_on:
      temporal: !reset null

  console:
    environment:
      TEMPORAL_ADDRESS: ${TEMPORAL_ADDRESS:?set it in .env, as NAMESPACE.ACCOUNT.tmprl.cloud:7233}
      TEMPORAL_TLS: !reset null
      TEMPORAL_API_KEY: !reset null
      TEMPORAL_UI_URL: !reset null
    depends_on:
      temporal: !reset null
