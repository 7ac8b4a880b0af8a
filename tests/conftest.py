import os
from pathlib import Path

import pytest


def unavailable(reason):
    """Skips for lack of an outside part, unless the run is one that must have them all."""
    if os.environ.get("TESTS_REQUIRE_ALL"):
        pytest.fail(reason)
    pytest.skip(reason)


@pytest.fixture(scope="session")
def public():
    """The folder of public data sets; CONTRIBUTING.md lists them."""
    folder = os.environ.get("TESTS_PUBLIC_DATA")
    if not folder:
        pytest.skip("TESTS_PUBLIC_DATA does not name a folder of the public data sets")
    return Path(folder)
