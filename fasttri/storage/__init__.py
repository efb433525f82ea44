"""The layouts of the result file, and their migrations."""
