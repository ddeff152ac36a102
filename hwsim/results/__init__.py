"""The records of results.json and estimate.json, how results join, and their folder."""
