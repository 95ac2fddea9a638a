"""Edits adapter files from any trainer: averages, resizes and scales them, and converts their keys.

`entries` reads a file into one entry for each weight. `naming` finds each entry's layer, and `changes` has the maths.
`edit` puts these together.
"""
