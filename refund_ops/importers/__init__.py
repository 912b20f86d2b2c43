"""Loads a shop's files, in four steps and with bounded memory.

1. `formats` tells what each file is, and reads its rows as `plain`, `shopify` or `stripe`.
2. `staging` keeps the rows on disk, and hands them out in batches of related rows.
3. `join` fits each batch together into orders, payments and refunds.
4. `load` writes the result to Postgres, and reports on it.
"""
