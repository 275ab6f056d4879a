"""The long benchmarks are seldom run, so a name that they need could go unnoticed."""

import pkgutil
from importlib import import_module

import pytest

import benchmarks

# These import packages that only those who run the comparisons install.
NEED_PEERS = {"fairgbm_fits", "peer_methods", "peers"}
NAMES = sorted({module.name for module in pkgutil.iter_modules(benchmarks.__path__)} - NEED_PEERS)


@pytest.mark.parametrize("name", NAMES)
def test_each_benchmark_still_imports(name):
    assert import_module(f"benchmarks.{name}").__doc__
