"""All the I/O of a run."""
