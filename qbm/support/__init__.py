"""Plumbing that every row uses: errors, random streams, files, compilation."""
