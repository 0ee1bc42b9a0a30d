"""The settings of the documentation site, which `make docs` builds."""

import sys
from pathlib import Path

from dlsrank import __version__

sys.path.insert(0, str(Path(__file__).parent))

project, release = "dlsrank", __version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon", "generated"]
myst_enable_extensions = ["deflist"]
myst_heading_anchors = 3
smartquotes = False  # it would turn the dashes of --options into one
strip_signature_backslash = True  # or attributes like `history_` lose their underscore
default_role = "literal"

autodoc_typehints = "none"  # the docstrings give the types in words
autodoc_member_order = "bysource"
napoleon_use_param = napoleon_use_rtype = False
napoleon_use_ivar = True
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = f"dlsrank {release}"
html_show_copyright = html_copy_source = False
