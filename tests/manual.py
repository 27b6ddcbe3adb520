"""The manual's examples, for tests that run them as they are written."""

import re
from pathlib import Path


def blocks(page, language):
    text = (Path(__file__).parents[1] / page).read_text()
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)
