"""The runs behind the book: which they are, how they are recorded, and how they are drawn."""

from pathlib import Path

RESULTS = Path(__file__).parent.parent / "book" / "results"
