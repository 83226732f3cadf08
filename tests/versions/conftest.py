"""Environments such as users have, with the oldest and the newest versions that cairn supports.

Each is made once, in the cache of `./dev`, and takes about 5 GB. Tests must not change them.
"""

import hashlib
import subprocess
from pathlib import Path

import pytest
from harness import ROOT

COMMON = "grpcio==1.86.1 protobuf==7.37.1 pytest==9.2.0 pyyaml==6.0.5 typing-extensions==4.16.0"
RECENT = "numpy==2.6.0 onnx==1.24.0 onnxruntime==1.32.0"
# By name: the version of Python, and what comes from PyPI.
ENVIRONMENTS = {
    "python3.10-torch2.11": ("3.10", "torch==2.11.0 numpy==2.2.6 onnx==1.23.2 onnxruntime==1.23.2"),
    "python3.12-torch2.11": ("3.12", f"torch==2.11.0 {RECENT}"),
    "python3.14-torch2.16": ("3.14", f"torch==2.16.0 {RECENT}"),
}

# Arguments: the repository, the environment's name, its conda file, then the packages from PyPI.
CREATE = """
set -euo pipefail
root=$1 name=$2 file=$3
shift 3
source "$root/scripts/environment.sh"
create() {
  create_environment "$cache/$name" "$file" &&
    "$cache/$name/bin/python" -I -m pip install --quiet --no-cache-dir --no-warn-script-location \\
      --root-user-action=ignore "$@"
}
create_once "$cache/$name" create "$@"
echo "$cache/$name/bin/python"
"""


@pytest.fixture(scope="session", params=ENVIRONMENTS)
def other_python(request, tmp_path_factory):
    """The path of a Python that has PyTorch and all else that the package needs, but no cairn."""
    version, own = ENVIRONMENTS[request.param]
    packages = f"{own} {COMMON}"
    name = f"{request.param}-{hashlib.sha256(packages.encode()).hexdigest()[:12]}"
    file = tmp_path_factory.mktemp("environment") / "python.yml"
    file.write_text(f"channels: [conda-forge]\ndependencies: [python={version}, pip]\n")
    command = ["bash", "-c", CREATE, "bash", ROOT, name, file, *packages.split()]
    return Path(subprocess.check_output(command, text=True).strip())
