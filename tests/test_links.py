"""The docs' links lead to files and headings that exist, and so do the code's mentions of them."""

import re

import pytest

from tests.pages import PAGES, PICTURES, ROOT, pictures_of, read

CODE_FOLDERS = ("kit", "experiments", "paper_figs", "tests")


def prose(page):
    """Without fenced code, in which a comment would look like a heading."""
    return re.sub(r"^```.*?^```", "", read(page), flags=re.DOTALL | re.M)


def anchors(page):
    """As GitHub makes them: in lower case, without punctuation, and with hyphens for spaces."""
    headings = re.findall(r"^#+ (.+)$", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


def relative_links(page):
    links = re.findall(r'(?:\]\(|<img src=")([^\s)"]+)', prose(page))
    return [link for link in links if "://" not in link]


def target(link, page):
    path = link.partition("#")[0]
    return (page.parent / path).resolve() if path else page


def is_sound(link, page):
    file, anchor = target(link, page), link.partition("#")[2]
    return file.exists() and (not anchor or anchor in anchors(file))


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.stem)
def test_links_lead_to_files_and_headings(page):
    assert [link for link in relative_links(page) if not is_sound(link, page)] == []


def test_the_readme_links_to_every_page():
    readme, *others = PAGES
    linked = {target(link, readme) for link in relative_links(readme)}
    assert [page for page in others if page.resolve() not in linked] == []


def test_the_code_names_pages_that_exist():
    broken = [
        (file, link)
        for folder in CODE_FOLDERS
        for file in (ROOT / folder).rglob("*.py")
        for link in re.findall(r"docs/[\w/-]+\.md(?:#[\w-]+)?", read(file))
        if not is_sound(link, ROOT / "README.md")
    ]
    assert broken == []


def test_every_picture_is_shown():
    assert {path.name for path in PICTURES.iterdir()} == set().union(*map(pictures_of, PAGES))


def test_the_pages_cite_exactly_the_scripts_that_there_are():
    """But for two, which other scripts start in processes of their own."""
    cited = set(re.findall(r"experiments/(\w+\.py)", "".join(map(read, PAGES))))
    code = {path.name: read(path) for path in (ROOT / "experiments").glob("*.py")}
    scripts = {name for name, text in code.items() if "__main__" in text}
    assert scripts - {"measure.py", "lassos.py"} <= cited <= set(code)
