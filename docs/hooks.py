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
    """Shared keywords join a docstring at import, and a method inherits that of its base."""

    def on_class_members(self, *, cls, **_):
        if not cls.parent.is_module or cls.name.startswith("_"):
            return
        real = pkgutil.resolve_name(cls.path)
        if cls.docstring:
            cls.docstring.value = inspect.getdoc(real)
        for name, member in list(cls.members.items()):
            method = getattr(real, name, None)
            if member.is_alias or member.docstring or not inspect.isfunction(method):
                continue
            if member.is_attribute:  # `score = Base.score` shows as inherited
                cls.del_member(name)
            elif not name.startswith("_") and (text := inspect.getdoc(method)):
                member.docstring = griffe.Docstring(text, parent=member, parser="google")
