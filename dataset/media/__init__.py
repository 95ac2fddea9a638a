"""Decodes pictures and video, and cuts them to the sizes that are trained."""
