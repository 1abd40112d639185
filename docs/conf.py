"""The manual as a site: `sphinx-build -W docs SITE`, with the extras `docs` and `torch`."""

import qbm

project, release = "qbm", qbm.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon", "sphinx.ext.viewcode"]
exclude_patterns = ["results"]
html_theme = "furo"
myst_heading_anchors = 3
default_role = "literal"
autodoc_default_options = {"members": True}
autodoc_typehints = "none"
autodoc_inherit_docstrings = False
napoleon_use_ivar = True


def setup(app):
    def is_scikit_learns(app, what, name, item, skip, options):
        return str(getattr(item, "__module__", "")).startswith("sklearn") or None

    app.connect("autodoc-skip-member", is_scikit_learns)
