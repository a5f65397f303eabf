#!/usr/bin/env bash
# Usage: apt-install.sh PACKAGE...
# Installs packages if that needs no password and ALLOCBENCH_NO_APT is unset; otherwise fails.
set -euo pipefail

as_root=()
((EUID == 0)) || as_root=(sudo -n)
if [[ -n ${ALLOCBENCH_NO_APT:-} ]] || ! command -v apt-get >/dev/null ||
  ! "${as_root[@]}" true 2>/dev/null; then
  echo "allocbench: not installing $* (apt is unavailable or not allowed)" >&2
  exit 1
fi

echo "allocbench: installing $* with apt (ALLOCBENCH_NO_APT=1 forbids this)" >&2
apt=("${as_root[@]}" env DEBIAN_FRONTEND=noninteractive
  apt-get -qq -o Acquire::Retries=0 -o Acquire::http::Timeout=20)
"${apt[@]}" update >&2 || true
"${apt[@]}" install -y --no-install-recommends "$@" >&2
