"""A refund's life, from the books that prove it to the gateway that pays it.

`model`, `books`, `policy` and `machine` are pure. `gate` is the only writer, through `store`, and
`settle` is the only sender. docs/architecture.md follows one refund through them.
"""
