"""The public API, from rustdoc's pages: python api.py PAGES [RELEASED CHANGELOG]

With PAGES alone it prints the API, one fact a line. With a release's list too, it fails for each fact that no longer
holds, unless the changelog's newest section names that item. It reads pages since rustdoc's JSON, which other
checkers use, leaves out what `landfall` takes from other crates.
"""

import html
import re
import sys
from collections.abc import Iterator
from pathlib import Path

# A member's anchor and its signature.
MEMBER = re.compile(r'id="(?:method|tymethod|variant|structfield|associatedconstant)\.([\w.]+)[^>]*>(.*?)</(?:h\d|code)>', re.DOTALL)
IMPLEMENTATION = re.compile(r'<h3 class="code-header">(impl.*?)</h3>', re.DOTALL)


def plain(markup: str) -> str:
    text = html.unescape(re.sub(r"<[^>]*>", "", markup)).removeprefix("Source").lstrip("§ ").replace("ⓘ", "")
    # Neither spacing, nor the underscore of an unused argument, nor a constant's value is part of a signature.
    return re.sub(r"(?<=[(<{]) |,? (?=[)>}])|(?<=[ (])_(?=[a-z])| = \d.*", "", " ".join(text.split()))


def facts(name: str, kind: str, page: str) -> Iterator[str]:
    declared = re.search(r'class="rust item-decl">(.*?)</pre>', page, re.DOTALL)
    declaration = plain(re.sub(r"<summary.*?</summary>", "", declared[1])) if declared else ""
    own, *implemented = re.split(r'<h2 id="(?:trait-implementations|synthetic-implementations|foreign-impls|implementors)"', page)
    own = own.split('<h2 id="deref-methods')[0]
    yield f"{name}: {kind}"
    if kind == "trait":
        yield f"{name}: requires {sorted(set(re.findall(r'id=.tymethod[.]([a-z_]+)', own)))}"
    elif kind not in ("enum", "struct") or not re.search(r"non_exhaustive|private fields", declaration):
        # Any addition breaks a literal or a match.
        yield f"{name}: {declaration}"
    for member, signature in MEMBER.findall(own):
        yield f"{name}::{member}: {plain(signature)}"
    for header in IMPLEMENTATION.findall("".join(implemented).split('<h2 id="blanket-implementations"')[0]):
        # These cannot be named, or follow from private fields.
        if not re.search(r"!|Freeze|UnwindSafe|UnsafeUnpin|StructuralPartialEq", plain(header)):
            yield f"{name}: {plain(header)}"


def api(pages: Path) -> set[str]:
    found: set[str] = set()
    for path in pages.rglob("*.*.html"):
        kind, item, _ = path.name.split(".")
        name, page = "::".join([*path.parent.relative_to(pages).parts, item]), path.read_text()
        if 'http-equiv="refresh"' not in page:
            found.update(facts(name, kind, page))
    return found


def main(pages: str, released: str = "", changelog: str = "") -> None:
    now = api(Path(pages))
    if not released:
        return print("\n".join(sorted(now)))
    steps = Path(changelog).read_text().split("\n## ")[1].split("### Upgrading")[1]
    named = set(re.findall(r"`([\w:]+)", steps))
    unsaid = []
    for fact in sorted(set(Path(released).read_text().splitlines()) - now):
        parts = fact.split(": ")[0].split("::")
        if not {parts[-1], "::".join(parts[-2:])} & named:
            unsaid.append(fact)
    if unsaid:
        sys.exit("These have changed since the last release, and the changelog has no step for them:\n" + "\n".join(unsaid))


if __name__ == "__main__":
    main(*sys.argv[1:])
