"""Whole runs, on a real Temporal and Postgres."""
