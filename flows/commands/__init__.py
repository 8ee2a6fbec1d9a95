"""One function for each subcommand. It takes the parsed arguments, and may return an exit status."""
