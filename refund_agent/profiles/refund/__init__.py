"""The refund agent: its profile, instructions, policy documents and tools."""
