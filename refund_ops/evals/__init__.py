"""Measuring an agent on recorded cases, and running a past ticket again."""
