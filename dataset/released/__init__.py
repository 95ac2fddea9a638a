"""The migration of runs that release 0.1.0 started.

A run knows its data only by a digest, and that release read some datasets wrongly. To tell that such a run's files
and settings are still the same, the digest is made again as that release made it. Nothing here is trained on.
"""
