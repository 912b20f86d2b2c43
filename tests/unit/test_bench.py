"""The benchmark is not run here, but it must keep up with the source."""

import pkgutil
from importlib import import_module

import bench


def test_every_part_imports():
    names = {one.name for one in pkgutil.iter_modules(bench.__path__)} - {"__main__"}
    assert "scale" in names and all(import_module(f"bench.{name}") for name in names)
