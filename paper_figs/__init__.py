"""The figures, and the code that draws them: `uv run python -m paper_figs`."""
