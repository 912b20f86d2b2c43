"""A read-only agent that prepares a review packet on a failed job."""
