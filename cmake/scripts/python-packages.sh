#!/usr/bin/env bash
# Usage: python-packages.sh FOLDER PACKAGE...
# Does nothing if the machine's Python has the packages; otherwise installs them in a virtual
# environment at FOLDER, which the launcher and the tests then prefer.
set -euo pipefail

apt_install=$(dirname "$0")/apt-install.sh
folder=$1
shift

has_packages() {
  "$1" -c 'import importlib.util as u, sys; sys.exit(not all(map(u.find_spec, sys.argv[1:])))' \
    "${@:2}" 2>/dev/null
}

python=python3
[[ ! -x $folder/bin/python ]] || python=$folder/bin/python
if has_packages "$python" "$@"; then exit 0; fi

echo "allocbench: installing $* in $folder" >&2
python3 -c 'import ensurepip' 2>/dev/null || "$apt_install" python3 python3-venv || true
if [[ ! -x $folder/bin/pip ]]; then python3 -m venv "$folder" || true; fi
if ! "$folder/bin/python" -m pip install --quiet --disable-pip-version-check "$@"; then
  # An environment without the packages would hide a Python that later has them.
  [[ $python != python3 || ! -f $folder/pyvenv.cfg ]] || rm -rf "$folder"
  echo "allocbench: could not install $*. Install them for Python 3.10 or later, or use" \
    "\`make bench\`, which needs no Python." >&2
  exit 1
fi
