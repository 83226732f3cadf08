"""The one wheel under the oldest and the newest Python and PyTorch."""

import re

import pytest
from harness import ROOT
from wheel_alone import CHECK_VECTORS, User, build_wheel

# The trainer, which these tests start, must not inherit the old C++ runtime.
PYTEST = "import os, sys, pytest; del os.environ['LD_PRELOAD']; sys.exit(pytest.main())"


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    return build_wheel(tmp_path_factory.mktemp("wheel"))


@pytest.fixture
def user(other_python, wheel, tmp_path):
    return User(other_python, wheel, tmp_path)


def test_the_op_vectors_pass(user):
    assert user("-c", CHECK_VECTORS + "print(vectors['ops'].__file__)").startswith(str(user.site))


@pytest.mark.parametrize("suite", ["capture", "export"])
def test_the_exporters_own_tests_pass(user, suite):
    """They cover the models of tests/zoo.py, and run each captured one in the built trainer."""
    options = ["-p", "no:cacheprovider", "--basetemp", user.folder / "temporary"]
    said = user("-c", PYTEST, *options, ROOT / "tests/e2e" / suite)
    assert int(re.search(r"(\d+) passed", said)[1]) > 100
