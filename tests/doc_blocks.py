"""The code of a page in docs/, for the tests that run it."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[1]


def code_blocks(page, language):
    text = (ROOT / "docs" / page).read_text()
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


def shell_blocks(page, heading):
    """The ```bash blocks under a heading of the second level."""
    text = (ROOT / "docs" / page).read_text()
    section = text.split(f"\n## {heading}\n")[1].split("\n## ")[0]
    blocks = re.findall(r"^```bash\n(.*?)^```$", section, re.DOTALL | re.MULTILINE)
    assert blocks, f"docs/{page} has no shell code under {heading!r}"
    return blocks
