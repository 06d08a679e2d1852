"""Run these scripts as modules, from the root of the sources: `python -m tools.fixtures.text_models`."""
