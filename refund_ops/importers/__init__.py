"""Reading a shop's exports, and loading them."""
