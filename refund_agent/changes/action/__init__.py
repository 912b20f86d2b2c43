"""A profile's own side effects, behind an approval, made at most once."""
