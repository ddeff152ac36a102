"""results.json, and the tables, figures and page that are rendered from it alone."""

from hwsim.report.rendering import write_report
from hwsim.report.results import Results, load_results

__all__ = ["Results", "load_results", "write_report"]
