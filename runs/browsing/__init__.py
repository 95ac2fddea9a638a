"""Reads runs for the sidebar, the panel and the report, and cleans them up."""
