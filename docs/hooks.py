"""Hooks for mkdocs: the README as the home page, and docstrings as Python has them."""

import inspect
import pkgutil
import re
from pathlib import Path

import griffe
from mkdocs.structure.files import File

ROOT = Path(__file__).parent.parent


def on_files(files, config):
    readme = (ROOT / "README.md").read_text("utf-8")
    # From docs/, the README's links lead up one folder, except those that lead into docs/.
    readme = re.sub(r"\]\((?!http|#)", "](../", readme).replace("](../docs/", "](")
    files.append(File.generated(config, "index.md", content=readme))


def on_page_markdown(markdown, **_):
    """Files outside docs/ are not on the site, so links to them become plain text."""
    return re.sub(r"\[([^]]*)\]\(\.\./[^)]*\)", r"\1", markdown)


class RuntimeDocstrings(griffe.Extension):
    """Shared keywords are written once, and join each class's docstring at import."""

    def on_class_instance(self, *, cls, **_):
        if cls.docstring and cls.parent.is_module:
            cls.docstring.value = inspect.cleandoc(pkgutil.resolve_name(cls.path).__doc__)
