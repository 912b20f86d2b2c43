"""The agent as a library. It knows nothing of Temporal."""
