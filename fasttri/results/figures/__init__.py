"""Each `plot_` function draws on the matplotlib axes passed to it. `layout` arranges them."""
