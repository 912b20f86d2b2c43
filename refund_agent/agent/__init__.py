"""One run's rules: which calls may run, what the model reads, which signals count, closing."""
