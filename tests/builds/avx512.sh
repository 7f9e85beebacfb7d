#!/usr/bin/env bash
# Tests the AVX-512 header on a CPU with only AVX2, through SIMDe's emulation of the intrinsics.
# shellcheck source=tests/builds/common.sh
source "$(dirname "$0")/common.sh"

if [ "$(uname -m)" != x86_64 ]; then
    echo "The AVX-512 header is tested on x86 only."
    exit
fi
need_packages libsimde-dev
export HPCWINO_BUILD_ISAS=avx512
export HPCWINO_BUILD_FLAGS="-O1 -Wno-psabi -mno-avx512f -mavx2 -mfma -include tests/builds/emulated_avx512.h"
build_in avx512
PYTHONPATH+=:$PWD/tests pytest -q -p support.emulation --isa avx512 "${NUMERICAL_TESTS[@]}" tests/network/test_operators.py
