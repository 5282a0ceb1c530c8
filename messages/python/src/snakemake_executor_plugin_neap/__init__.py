"""Runs a Snakemake workflow's jobs on neap: `snakemake --executor neap`.

Snakemake finds this package by its name, and looks for these three attributes in it.
"""

from .executor import Executor
from .settings import ExecutorSettings, common_settings

__all__ = ["Executor", "ExecutorSettings", "common_settings"]
