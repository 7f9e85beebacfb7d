#!/usr/bin/env bash
# Installs from an sdist, a wheel and a git URL into new environments, and runs the main job outside the checkout.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/../.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
unset PYTHONPATH

# check NAME REQUIREMENT [LAUNCHER...]
check() {
    local name=$1 requirement=$2
    shift 2
    python3 -m venv "$name"
    "$name/bin/pip" install -q "$requirement"
    (
        PATH=$work/$name/bin:/usr/bin:/bin
        mkdir "$name-job" && cd "$name-job"
        python "$checkout/data/make_sample.py" .
        hpcwino info | grep -E '^(ISA|MPI)'
        hpcwino transform weights.h5:/w bank.h5 --like in.h5:/images
        "$@" hpcwino run in.h5:/images out.h5:/features --filters bank.h5 --post relu,log1p --quiet
        hpcwino verify out.h5:/features
    )
}

git clone -q "$checkout" source
python3 -m venv builder
builder/bin/pip install -q build
builder/bin/python -m build -o dist source > build.log  # the wheel is built from the sdist
check wheel "$(echo dist/*.whl)[mpich]" mpiexec -n 2
check sdist "$(echo dist/*.tar.gz)"
check git "hpcwino[mpich] @ git+file://localhost$checkout" mpiexec -n 2
