"""The `batch` command: `tickets` reads a file, `running` runs it, and `results` reports on it."""
