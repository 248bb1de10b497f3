"""Text, plots and HTML, from the summary and the trace of a certificate."""
