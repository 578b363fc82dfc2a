"""Highlighted code, pictures of layouts, and their display in IPython."""
