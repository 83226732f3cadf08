"""Lets MkDocs build a site from pages that are written to be read in the repository.

Those pages also link to files outside docs/, such as examples. Each such file or folder becomes a
page under repository/, and the README becomes the home page. A link that leads nowhere is left as
it is, so that MkDocs reports it.
"""

import os
import re
from pathlib import Path
from typing import Any

from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

ROOT = Path(__file__).resolve().parents[2]
DOCS = ROOT / "docs"
README = ROOT / "README.md"
LINK = re.compile(r"(?<=\]\()[\w./-]+(?=[#)])")
LANGUAGES = {".cc": "cpp", ".h": "cpp", ".py": "python", ".txt": "text", ".config": "python"}

# The file or folder that each page of the site is made from.
sources: dict[str, Path] = {}


def address_of(path: Path) -> str:
    if path == README:
        return "index.md"
    if path.is_relative_to(DOCS):
        return str(path.relative_to(DOCS))
    return f"repository/{path.relative_to(ROOT)}".removesuffix(".md") + ".md"


def target_of(link: str, source: Path) -> Path | None:
    target = Path(os.path.normpath(source.parent / link))
    return target if target.is_relative_to(ROOT) and target.exists() else None


def listing_of(path: Path) -> str:
    """A page that shows a source file, or each file in a folder."""
    parts = ["---\nsearch: {exclude: true}\n---", f"# {path.relative_to(ROOT)}"]
    for file in sorted(filter(Path.is_file, path.iterdir())) if path.is_dir() else [path]:
        language = LANGUAGES.get(file.suffix, file.suffix[1:])
        parts.append(f'````{language} title="{file.name}"\n{file.read_text()}````')
    return "\n\n".join(parts)


def on_files(files: Files, config: Any) -> Files:
    sources.clear()
    sources.update({file.src_uri: DOCS / file.src_uri for file in files.documentation_pages()})
    unread = list(sources.values())

    def add_page(path: Path) -> None:
        is_markdown = path.suffix == ".md"
        content = path.read_text() if is_markdown else listing_of(path)
        files.append(File.generated(config, address_of(path), content=content))
        sources[address_of(path)] = path
        if is_markdown:
            unread.append(path)

    add_page(README)
    while unread:
        source = unread.pop()
        for link in LINK.findall(source.read_text()):
            target = target_of(link, source)
            if target and not target.is_relative_to(DOCS) and address_of(target) not in sources:
                add_page(target)
    return files


def on_page_markdown(markdown: str, page: Page, **_: Any) -> str:
    source = sources[page.file.src_uri]
    if source.suffix != ".md":
        return markdown

    def within_site(link: re.Match[str]) -> str:
        target = target_of(link[0], source)
        here = Path(page.file.src_uri).parent
        return os.path.relpath(address_of(target), here) if target else link[0]

    # In a table, GitHub needs a backslash before a bar even within code. MkDocs would show it.
    def with_plain_bars(row: re.Match[str]) -> str:
        return re.sub(r"`[^`]*`", lambda code: code[0].replace(r"\|", "|"), row[0])

    return re.sub(r"(?m)^\|.*", with_plain_bars, LINK.sub(within_site, markdown))
