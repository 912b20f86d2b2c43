"""A shop's files: `tables` and `documents` find the rows, `formats` reads them, `join` fits them
together, and `load` writes the result."""
