"""Tickets on two worker processes while everything around them fails. `make chaos` runs it."""
