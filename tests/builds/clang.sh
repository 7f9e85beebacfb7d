#!/usr/bin/env bash
# Runs the numerical tests on a build with Clang.
# shellcheck source=tests/builds/common.sh
source "$(dirname "$0")/common.sh"

need_packages clang libomp-dev
CC=clang build_in clang
pytest -q "${NUMERICAL_TESTS[@]}" tests/network/test_operators.py
