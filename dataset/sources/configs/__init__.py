"""Reads other trainers' dataset settings, with each trainer's own meaning and defaults. One module for each."""
