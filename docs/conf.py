import os
from importlib.metadata import version as installed_version

# Under any other backend the tutorials would run, and show no figure.
os.environ["MPLBACKEND"] = "module://matplotlib_inline.backend_inline"

project = "psam-sd"
release = installed_version(project)
extensions = ["myst_nb", "sphinx.ext.autodoc", "sphinx.ext.napoleon", "sphinx_click"]
exclude_patterns = ["_build", "**/.ipynb_checkpoints"]
html_theme = "furo"
html_show_copyright = False
default_role = "literal"
autodoc_typehints = "none"
# Several functions return nothing, and say under "Returns" what they add.
napoleon_custom_sections = [("Returns", "notes_style")]
myst_heading_anchors = 3
nb_execution_mode = "force"
nb_execution_timeout = 600
nb_execution_in_temp = True
nb_execution_raise_on_error = True
nb_merge_streams = True
