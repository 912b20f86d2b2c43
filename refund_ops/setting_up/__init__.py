"""`init`: from a shop's answers to its profile, its `.env` and its first approver."""
