#!/usr/bin/env bash
# Cross-builds for the A64FX, with GCC and with a stand-in for Fujitsu's compiler, and tests under QEMU.
# shellcheck source=tests/builds/common.sh
source "$(dirname "$0")/common.sh"

cross_compiler=(gcc-aarch64-linux-gnu libc6-dev-arm64-cross)
[ "$(uname -m)" != aarch64 ] || cross_compiler=(gcc libc6-dev)
need_packages qemu-user llvm "${cross_compiler[@]}"
ARM=$PWD/build/arm
[ "$ARM/python" -nt tests/builds/arm-root.sh ] || tests/builds/arm-root.sh "$ARM"

cross_build() (
    export CC=$2 LDSHARED="$2 -shared" _PYTHON_HOST_PLATFORM=linux-aarch64 SETUPTOOLS_EXT_SUFFIX=.so
    export CFLAGS="-I$ARM/include -idirafter $ARM/root/usr/include"
    build_in "$1"
)

# Arguments: the build, the ISA, and how many cases of each test to run, since SVE is emulated slowly.
# The tests left out expect the ISAs and the sector mode of an ordinary build, or take minutes.
emulated_tests() {
    PYTHONPATH=$PWD/build/$1/lib:$PWD/tests "$ARM/python" -m pytest -q -p no:cacheprovider -p support.emulation \
        --isa "$2" --most-cases "$3" "${@:4}" --durations 3 \
        -k "not test_info and not test_an_unknown_isa and not detector_data" "${NUMERICAL_TESTS[@]}"
}

HPCWINO_BUILD_ISAS=sve512,neon cross_build a64fx aarch64-linux-gnu-gcc
HPCWINO_BUILD_FLAGS=-O1 cross_build fujitsu "$PWD/tests/builds/fcc"

(
    emulated_tests a64fx sve512 40
    emulated_tests a64fx sve512 4 --force-tags
) &
sve_tests=$!
trap 'wait' EXIT
QEMU_CPU=a64fx,sve256=on emulated_tests a64fx neon 16
emulated_tests fujitsu sve512 8
pytest -q -rP -m cross_built tests/a64fx
wait $sve_tests
