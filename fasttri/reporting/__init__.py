"""Reports and comparisons: HTML pages, summary.json and LaTeX macros."""
