"""Connecting to Temporal, and encrypting what it stores."""
