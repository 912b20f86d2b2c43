"""What an order is owed, its doubts, its units and their prices, and what policy allows. No I/O."""
