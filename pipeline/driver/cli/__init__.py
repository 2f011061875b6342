"""The command line: one file a command. Only this package turns errors into exit codes."""
