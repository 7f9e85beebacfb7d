#!/usr/bin/env bash
# Unpacks an Arm Python, with what the tests need, into a folder, to be run by QEMU.
# Usage: arm-root.sh FOLDER. It takes Debian's packages and PyPI's wheels, and changes nothing outside.
set -euo pipefail
mkdir -p "$1"/{apt/lists/partial,apt/cache/archives/partial,root}
cd "$1"

: >apt/status
apt=(
    apt-get -qq -oAPT::Architecture=arm64 -oAPT::Architectures=arm64 -oDebug::NoLocking=1
    -oAPT::Sandbox::User="$(id -un)"
    -oDir::State::Lists="$PWD/apt/lists" -oDir::State::status="$PWD/apt/status" -oDir::Cache="$PWD/apt/cache"
)
"${apt[@]}" update
"${apt[@]}" -y --download-only --no-install-recommends install python3 libpython3-dev libgomp1 libstdc++6
for package in apt/cache/archives/*.deb; do dpkg -x "$package" root; done
rm -r apt
[ -e root/lib ] || ln -s usr/lib root/lib

version=$(readlink root/usr/bin/python3)
ln -sfn "root/usr/include/$version" include
wheels=(
    -q --only-binary=:all: --python-version "${version#python}"
    --platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64
)
python -m pip install --upgrade --no-warn-conflicts --target site "${wheels[@]}" \
    numpy h5py hdf5plugin imagecodecs isal mpi4py pytest mpmath scipy
# `pip install --target` would lose this wheel's lib/.
python -m pip download -d wheels "${wheels[@]}" mpich
python -m zipfile -e wheels/mpich-*.whl mpich
rm -r wheels

cat >python <<END
#!/bin/sh
# The references need no SVE, which is slow to emulate.
export OPENBLAS_CORETYPE=ARMV8 OPENBLAS_NUM_THREADS=1 NPY_DISABLE_CPU_FEATURES=SVE
unset OPENBLAS_L2_SIZE
export MPIR_CVAR_CH4_CMA_ENABLE=0 # QEMU lacks process_vm_readv
exec qemu-aarch64 -cpu "\${QEMU_CPU:-a64fx}" -L "$PWD/root" -E PYTHONHOME="$PWD/root/usr" \\
    -E PYTHONPATH="\${PYTHONPATH:+\$PYTHONPATH:}$PWD/site" -E MPI4PY_LIBMPI="$PWD/$(find mpich -name libmpi.so.12)" \\
    -0 "$PWD/python" "$PWD/root/usr/bin/$version" "\$@"
END
chmod +x python
