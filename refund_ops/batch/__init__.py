"""Many tickets at once: `tickets` reads them, `running` runs them, `results` says what came out."""
