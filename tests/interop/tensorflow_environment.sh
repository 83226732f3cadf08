#!/usr/bin/env bash
# Prints a folder with `venv`, which has TensorFlow, and `returnn`, RETURNN's sources: the tools that
# compile graphs are not in its wheel. The first call installs about 1.5 GB.
set -euo pipefail
root=$(cd "$(dirname "$0")/../.." && pwd -P)
build=$root/build
# shellcheck source=scripts/environment.sh
source "$root/scripts/environment.sh"
enter_environment

create() {
  python -m venv "$1/venv" &&
    "$1/venv/bin/pip" install --quiet --no-compile --requirement "$root/tests/peers-tensorflow.txt" &&
    "$1/venv/bin/pip" download --quiet --no-deps --no-binary returnn --dest "$1" returnn &&
    mkdir "$1/returnn" &&
    tar --extract --file "$1"/returnn-*.tar.gz --directory "$1/returnn" --strip-components 1
}

folder=$(dirname "$CONDA_PREFIX")/tensorflow-$(content_key "$root/tests/peers-tensorflow.txt")
create_once "$folder" create "$folder"
echo "$folder"
