"""Text that follows from the code and the rows, and is kept in the files so that a forge shows it.

`make notebooks` brings it up to date, and a test fails while it is not.
"""

import re
import textwrap
from pathlib import Path

from book import source
from experiments import headline, published
from pdisco.config import LOSSES, RECIPES, Config, choices

ROOT = Path(__file__).parent.parent


def settings_table() -> str:
    defaults = {recipe: Config(recipe=recipe).model_dump() for recipe in RECIPES}
    lines = ["| Parameter | Meaning, and default |", "| --- | --- |"]
    for name, field in Config.model_fields.items():
        listed = ", ".join(f"`{choice}`" for choice in choices(name))
        text = f"{listed}: {field.description}" if listed else str(field.description)
        usual = defaults["fast"][name]
        text += "" if usual is None else f". **{usual}**"
        others = [r for r in RECIPES if defaults[r][name] != usual and name != "recipe"]
        for value in dict.fromkeys(defaults[recipe][name] for recipe in others):
            recipes = " and ".join(f"`{r}`" for r in others if defaults[r][name] == value)
            text += f"; in {recipes}, **{value}**"
        lines.append(f"| `{name}` | {text} |")
    return "\n".join(lines)


def loss_parameters() -> str:
    return "\n".join(f"{name}_weight = None" for name in LOSSES)


def current() -> dict[Path, str]:
    """Each file that has generated text, as it should read."""
    between = "(<!-- {0} -->\n).*?(<!-- end of {0} -->)"
    places = [
        ("book/manual/parameters.md", between.format("settings"), f"\n{settings_table()}\n\n"),
        ("book/manual/reproduce.md", between.format("commands"), f"\n{published.markdown()}\n"),
        ("README.md", between.format("time"), f"{textwrap.fill(headline.main_command(), 100)}\n"),
        ("README.md", between.format("findings"), f"\n{headline.for_the_readme()}\n\n"),
        ("notebooks/train.py", "(# The losses\n).*?(prior_weight)", f"{loss_parameters()}\n"),
        ("README.md", "(```bash\n).*?(make install)", source.clone_command()),
        (
            "notebooks/intro.py",
            "(# ```bash\n).*?(# make install)",
            textwrap.indent(source.clone_command(), "# "),
        ),
    ]
    before_the_title = r"(\n# ---\n\n).*?(# %% \[markdown])"
    for script in sorted(ROOT.glob("notebooks/*.py")):
        places.append((f"notebooks/{script.name}", before_the_title, source.set_up_cell()))
    texts: dict[Path, str] = {}
    for name, pattern, new in places:
        text = texts.get(ROOT / name) or (ROOT / name).read_text("utf-8")
        found = re.search(pattern, text, re.DOTALL)
        assert found, f"{name} has lost its place for generated text."
        texts[ROOT / name] = text[: found.end(1)] + new + text[found.start(2) :]
    return texts


if __name__ == "__main__":
    for path, text in current().items():
        path.write_text(text, encoding="utf-8", newline="\n")
