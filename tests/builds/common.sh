# shellcheck shell=bash
# Sourced by the scripts that build the package another way, each in a folder of its own, and test it there.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/../.."
export PYTHONSAFEPATH=1 # or `python -m hpcwino` would find the checkout's own build

need_packages() {
    dpkg -s "$@" >/dev/null 2>&1 && return
    local sudo=
    [ "$(id -u)" = 0 ] || sudo=sudo
    $sudo apt-get update -qq
    $sudo apt-get install -y -qq --no-install-recommends "$@"
}

# Builds into build/NAME/lib, from where Python then imports the package.
build_in() {
    export PYTHONPATH=$PWD/build/$1/lib
    find "$PYTHONPATH" -name '*.py' -delete 2>/dev/null || true
    python setup.py -q build --build-base "build/$1" --build-lib "$PYTHONPATH"
}

# shellcheck disable=SC2034
NUMERICAL_TESTS=(tests/kernels tests/logs)
