"""The command-line interface and the implementations of its commands."""
