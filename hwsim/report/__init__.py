"""results.json, and the tables, figures and page that are rendered from it alone."""
