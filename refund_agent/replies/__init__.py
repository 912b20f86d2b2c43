"""What customers are told. A decider picks facts, and code writes the sentences."""
