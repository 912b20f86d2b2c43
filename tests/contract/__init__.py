"""The real clients against loopback servers."""
