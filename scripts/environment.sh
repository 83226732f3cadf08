# shellcheck shell=bash disable=SC2154
# Creates and enters the build environment. Whoever sources it sets $root and $build.

cache=${XDG_CACHE_HOME:-$HOME/.cache}/cairn

die() {
  echo "dev: $1" >&2
  exit "${2:-1}"
}

# Runs a command and shows its output only if it fails.
quietly() {
  held_output=$(mktemp)
  exec {real_stderr}>&2
  trap 'cat "$held_output" >&"$real_stderr"; rm -f "$held_output"' EXIT
  "$@" >"$held_output" 2>&1
  trap - EXIT
  exec {real_stderr}>&-
  rm -f "$held_output"
}

content_key() { cat "$@" | sha256sum | cut -c1-12; }

# Usage: create_once FOLDER COMMAND... A folder left by an interrupted run is made again.
create_once() {
  local folder=$1
  shift
  [[ ! -f $folder/.complete ]] || return 0
  mkdir -p "$(dirname "$folder")"
  (
    flock 9
    [[ ! -f $folder/.complete ]] || exit 0
    rm -rf "$folder"
    "$@" >&2 && touch "$folder/.complete"
  ) 9>"$folder.lock"
}

install_rattler() { python3 -m pip install --quiet --target "$1" py-rattler pyyaml; }

create_environment() {
  local prefix=$1 file=$2 tool
  tool=$(command -v micromamba || command -v mamba || command -v conda) ||
    create_once "$cache/rattler" install_rattler "$cache/rattler" 2>/dev/null ||
    die "install micromamba, mamba or conda (or python3 with pip and access to PyPI), then run this again"
  echo "dev: creating the environment of ${file#"$root"/} in $prefix; this is done once"
  case $tool in
    *micromamba) "$tool" create --yes --quiet --prefix "$prefix" --file "$file" ;;
    "") PYTHONPATH=$cache/rattler python3 "$root/scripts/create_environment.py" "$file" "$prefix" ;;
    *) CONDA_ALWAYS_YES=true MAMBA_ALWAYS_YES=true "$tool" env create --quiet --prefix "$prefix" --file "$file" ;;
  esac
}

create_build_environment() {
  create_environment "$1" "$root/environment.yml" || return
  echo "dev: adding requirements.txt from PyPI"
  # Isolated, so that a package in the user's own folders does not count as installed.
  "$1/bin/python" -I -m pip install --quiet --no-cache-dir --no-warn-script-location \
    --root-user-action=ignore --requirement "$root/requirements.txt" || return
  # A process has one C++ runtime. PyPI's PyTorch would load the system's, which may be too old for
  # this Python's own modules, such as sqlite3. So this Python loads its own when it starts.
  echo 'import ctypes; ctypes.CDLL("libstdc++.so.6")' \
    >"$("$1/bin/python" -I -c 'import site; print(site.getsitepackages()[0])')/cxx-runtime.pth"
}

enter_environment() {
  local home
  home=$cache/$(content_key "$root/environment.yml" "$root/requirements.txt")
  create_once "$home/env" create_build_environment "$home/env" || exit
  export CONDA_PREFIX=$home/env
  export PATH=$build/bin:$CONDA_PREFIX/bin:$PATH
  export PYTHONPATH=$build/python${PYTHONPATH:+:$PYTHONPATH}
  export CCACHE_DIR=$home/ccache CAIRN_LINT_CACHE=$home/lint
}

# Adds the programs that only tests and linters need.
add_tools() {
  local folder
  folder=$cache/tools-$(content_key "$root/scripts/tools.yml")
  create_once "$folder" create_environment "$folder" "$root/scripts/tools.yml" || exit
  export PATH=$PATH:$folder/bin
}

create_peers() {
  python -m venv --system-site-packages "$1" &&
    "$1/bin/python" -m pip install --quiet --requirement "$root/tests/peers.txt"
}

# Prints a Python that also has the systems that tests and benchmarks compare cairn with.
peers_python() {
  local folder
  folder=$(dirname "$CONDA_PREFIX")/peers-$(content_key "$root/tests/peers.txt")
  create_once "$folder" create_peers "$folder" || die "could not install tests/peers.txt from PyPI"
  echo "$folder/bin/python"
}

create_docs_environment() {
  python -m venv "$1" &&
    "$1/bin/python" -I -m pip install --quiet --requirement "$root/scripts/manual/requirements.txt"
}

# Prints a Python that has MkDocs, and none of the build environment's packages.
docs_python() {
  local folder
  folder=$(dirname "$CONDA_PREFIX")/docs-$(content_key "$root/scripts/manual/requirements.txt")
  create_once "$folder" create_docs_environment "$folder" ||
    die "could not install scripts/manual/requirements.txt from PyPI"
  echo "$folder/bin/python"
}
