"""Outside programs that some tests need."""

import os
import shutil

import pytest


def missing(what):
    """Skip for want of `what`; CI installs everything, so there it is a failure."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


def require(name):
    return shutil.which(name) or missing(name)
