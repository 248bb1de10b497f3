"""Text, plots and HTML. They decide nothing."""
