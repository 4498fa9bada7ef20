"""The command. It parses options and calls the layers below."""
