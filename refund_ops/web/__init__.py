"""What `serve` serves: the API for tickets, and the console for approvers."""
