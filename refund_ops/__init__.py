"""What people run: commands, the local stack, importers, the console and evals."""
