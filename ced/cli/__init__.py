"""The `ced` command. `commands` declares each subcommand's flags, and the other modules do their work."""
