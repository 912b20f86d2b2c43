"""Tests that need no server: `make test-unit`."""
