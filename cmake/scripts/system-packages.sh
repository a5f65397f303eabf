#!/usr/bin/env bash
# Usage: system-packages.sh build [test]
# Installs the tools and libraries that are missing. A library that cannot be installed is left for
# CMake, which finds it elsewhere or builds it from source.
set -euo pipefail

apt_install=$(dirname "$0")/apt-install.sh
has() { command -v "$1" >/dev/null; }
has_header() { "${CXX:-c++}" -x c++ -std=c++17 -M -include "$1" /dev/null &>/dev/null; }

tools=()
has cmake || tools+=(cmake)
has "${CXX:-c++}" || tools+=(g++)
if ((${#tools[@]})) && ! "$apt_install" "${tools[@]}"; then
  echo "allocbench: install ${tools[*]}, then try again" >&2
  exit 1
fi

libraries=()
has_header benchmark/benchmark.h || libraries+=(libbenchmark-dev)
if [[ " $* " == *" test "* ]]; then
  has_header gmock/gmock.h || libraries+=(libgtest-dev libgmock-dev)
fi
if ((${#libraries[@]})); then
  # git is for CMake's download, should the packaged release prove too old.
  has git || libraries+=(git)
  "$apt_install" "${libraries[@]}" || true
fi
