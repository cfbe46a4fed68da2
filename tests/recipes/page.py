"""The code of docs/recipes.md, as a module in the test's folder."""

import importlib.util
import re
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

from freezegun import freeze_time

from tests.support import KILLED, ROOT

_PAGE = (ROOT / "docs" / "recipes.md").read_text()
SECTIONS = {
    title: "\n\n".join(re.findall(r"```python\n(.*?)```", text, re.S))
    for title, text in re.findall(r"^## (.*?)\n(.*?)(?=^## |\Z)", _PAGE, re.S | re.M)
}


def load(*titles, change=None):
    """`change` is (old, new), to show what goes wrong without a part of the recipe."""
    code = "\n\n".join(SECTIONS[title] for title in titles)
    if change:
        assert change[0] in code
        code = code.replace(*change)
    Path("recipe.py").write_text(code)
    spec = importlib.util.spec_from_file_location("recipe", Path("recipe.py").absolute())
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def run_until_killed(service, prelude=""):
    """Run the loaded recipe in a process that gets SIGKILL at the service's planned mishap."""
    program = f"{prelude}\nimport sys, recipe; sys.stdin.read(); recipe.main()"
    with subprocess.Popen([sys.executable, "-c", program], stdin=subprocess.PIPE) as agent:
        service.victim = agent
    service.victim = None
    assert agent.returncode == KILLED


def later(**time):
    """Moves the clock of the store and of the stand-ins."""
    return freeze_time(datetime.now(UTC) + timedelta(**time), tick=True, ignore=["stripe"])
