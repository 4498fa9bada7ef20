"""One HTML file that shows any number of results, and works offline."""
