"""Changes to an order or an account. Each kind is one pure function that makes a plan, and `kind`
takes every such plan through the gate."""
