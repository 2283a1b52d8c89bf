"""A Griffe extension that adapts the package's docstrings to Markdown."""

import re
from typing import Any

import griffe

_EXAMPLE_HEADING = re.compile(r'^Example:$', re.MULTILINE)
_SPHINX_ROLE = re.compile(r':(?:attr|class|data|func|meth|mod):`~?')


class MarkdownDocstrings(griffe.Extension):
    """Show ``Example:`` sections as code, and Sphinx's cross-references as plain names."""

    def on_instance(self, *, obj: griffe.Object, **kwargs: Any) -> None:
        if obj.docstring is not None:
            text = _EXAMPLE_HEADING.sub('Examples:', obj.docstring.value)
            obj.docstring.value = _SPHINX_ROLE.sub('`', text)
