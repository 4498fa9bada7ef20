"""Other libraries as backends. Each module needs its own extra, so none is imported here."""
