"""Run the examples of the README and docs/, and the notebooks. Pass paths to run only those.

A page's `python` blocks share one namespace, and the `jaxtn` lines of its `sh` blocks run in order, in a
directory that contains posts.csv and new.csv. A `py` or `bash` block has other dependencies, and is not run.
"""

import contextlib
import io
import os
import re
import shlex
import sys
import tempfile
from pathlib import Path

import nbformat
import numpy as np
import pandas as pd
from nbclient import NotebookClient

from jaxtn.cli.app import main
from jaxtn.corpus import sample_corpus

ROOT = Path(__file__).resolve().parents[1]


def write_posts() -> None:
    corpus = sample_corpus(360)
    rows = np.arange(len(corpus))
    texts = pd.Series(corpus.texts) + np.where(rows % 9, "", " Oil, oil and gas, they said.")
    table = pd.DataFrame({"id": rows, "body": texts, "group": corpus.labels, "year": 2015 + rows % 8})
    table = table.assign(
        author=[f"author {row % 5}" for row in rows], date=table["year"].map("{}-06-30".format)
    )
    table[rows % 6 < 5].to_csv("posts.csv", index=False)
    table[rows % 6 == 5].to_csv("new.csv", index=False)


def run_page(page: Path) -> None:
    namespace: dict[str, object] = {}
    write_posts()
    for language, code in re.findall(r"^```(python|sh)\n(.*?)^```", page.read_text("utf-8"), re.M | re.S):
        if language == "python":
            exec(compile(code, page.name, "exec"), namespace)
            continue
        for line in re.findall(r"^jaxtn (.*)", code.replace("\\\n", ""), re.M):
            try:
                main(shlex.split(line, comments=True))
            except SystemExit as exit_request:
                if exit_request.code:
                    sys.exit(f"{page.name}: `jaxtn {line}` failed")


def check_links(page: Path) -> None:
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        path = page.parent / target if target else page
        if not path.exists():
            sys.exit(f"{page.name}: the link target {target} does not exist")
        headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.M) if anchor else []
        anchors = [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
        if anchor and anchor not in anchors:
            sys.exit(f"{page.name}: {path.name} has no heading {anchor}")


if __name__ == "__main__":
    os.environ.update(MPLBACKEND="Agg", JAXTN_NO_CACHE="1")
    all_files = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("notebooks/*.ipynb"))]
    for file in [Path(name).resolve() for name in sys.argv[1:]] or all_files:
        print(f"== {file.name}", file=sys.stderr)
        with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
            if file.suffix == ".ipynb":
                NotebookClient(nbformat.read(file, 4), timeout=600).execute()
            else:
                check_links(file)
                with contextlib.redirect_stdout(io.StringIO()):
                    run_page(file)
