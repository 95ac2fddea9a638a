"""Finds the items of a dataset in folders, tables and TOML files."""
