"""Refunds: a grant, paid by one leg for each payment."""
