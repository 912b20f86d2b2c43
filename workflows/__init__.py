"""Deterministic control flow."""
