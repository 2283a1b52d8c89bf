"""Loading a config, and making the final one from it, a command's options and the data."""
