"""`mantlet audit`, and the reader of the log that `mantlet.sandbox.audit` writes."""
