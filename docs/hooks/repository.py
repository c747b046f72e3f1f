"""Add the pages that live outside docs/, and the notebooks as the tests last ran them.

Links are written for the repository, so that they work there too. Here they are turned to the site's layout.
"""

import posixpath
import re
from pathlib import Path

from mkdocs.structure.files import File
from nbconvert import MarkdownExporter

ROOT = Path(__file__).parents[2]
COPIED = ["README.md", "CHANGELOG.md", "CONTRIBUTING.md", "examples/README.md"]
COPIED += ["examples/cpp/main.cpp", "examples/cpp/CMakeLists.txt"]
NOTEBOOKS = sorted(ROOT.glob("examples/*.ipynb"), key=lambda path: int(path.stem.split("-")[0]))
LINK = re.compile(r"(?s:```.*?```)|`[^`\n]*`|\]\((?P<path>[\w./-]+)(?=[#)])")
TEMPLATE = """{% extends 'markdown/index.md.j2' %}
{% macro printed(text) %}
```{.text .output}
{{ text | strip_ansi | trim('\\n') }}
```
{% endmacro %}
{% block stream %}{{ printed(output.text) }}{% endblock %}
{% block data_text scoped %}{{ printed(output.data['text/plain']) }}{% endblock %}
{% block data_html scoped %}{{ printed(output.data['text/plain']) }}{% endblock %}
"""


def on_config(config):
    pages = next(entry["Notebooks"] for entry in config.nav if "Notebooks" in entry)
    pages[:] = ["examples/README.md", *(f"examples/{path.stem}.md" for path in NOTEBOOKS)]


def on_files(files, config):
    for name in COPIED:
        files.append(File.generated(config, name, abs_src_path=str(ROOT / name)))
    exporter = MarkdownExporter(raw_template=TEMPLATE)
    for path in NOTEBOOKS:
        text, found = exporter.from_filename(ROOT / "build/notebooks" / path.name, {"unique_key": path.stem})
        for name, content in {f"{path.stem}.md": text, **found["outputs"]}.items():
            files.append(File.generated(config, f"examples/{name}", content=content))


def on_page_markdown(markdown, page, **_):
    folder = posixpath.dirname(page.file.src_uri)
    origin = folder if page.file.generated_by else posixpath.join("docs", folder)

    def on_site(match):
        if not match["path"]:
            return match[0]
        target = posixpath.normpath(posixpath.join(origin, match["path"]))
        target = target.removeprefix("docs/").replace(".ipynb", ".md")
        return "](" + posixpath.relpath(target, folder or ".")

    return LINK.sub(on_site, markdown)
