"""Figures, the explorer, the chapters' demonstrations, and the glue for papermill."""
