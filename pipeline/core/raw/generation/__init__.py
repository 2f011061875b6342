"""Writing an answer token by token, in each engine. Jobs time this very code, and an export has a copy of it."""
