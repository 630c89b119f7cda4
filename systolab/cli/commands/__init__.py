"""One module for each command, with `main(options) -> exit status`."""
