"""Print each dependency of the package and its `formats` extra, pinned to the lowest declared version."""

import re
import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text("utf-8"))["project"]
for requirement in project["dependencies"] + project["optional-dependencies"]["formats"]:
    if not (bound := re.fullmatch(r"([\w.\[\]-]+)>=([\d.]+)[^;]*(;.*)?", requirement)):
        raise SystemExit(f"{requirement} declares no lowest version")
    print(f"{bound[1]}=={bound[2]}{bound[3] or ''}")
