"""Every side effect is a change, and all changes pass one gate."""
