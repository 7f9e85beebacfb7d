#!/usr/bin/env bash
# Runs the tests, or those named, on a build with AddressSanitizer.
# shellcheck source=tests/builds/common.sh
source "$(dirname "$0")/common.sh"

export CC=gcc LDFLAGS=-fsanitize=address HPCWINO_BUILD_FLAGS="-O1 -g1 -fsanitize=address -fno-omit-frame-pointer"
build_in asan
# The sanitizer wraps C++ exceptions only if it finds their library at the start. Python never frees all.
# The tests left out measure resident memory, of which the sanitizer takes hundreds of megabytes itself.
LD_PRELOAD="$(gcc -print-file-name=libasan.so) $(gcc -print-file-name=libstdc++.so.6)" \
    ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1:malloc_context_size=4 pytest -q --capture=sys \
    -k "not one_large_array_stays_within and not memory_limit_sets_the_grid" "$@"
