"""What model servers need beside an export. The files whose names end in `_model` run in the server itself."""
