# Settings and helpers for the steps. They build under ALLOCBENCH_CI_DIR, with JOBS processes.
set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
work=${ALLOCBENCH_CI_DIR:-$root/build-ci}
tools=$work/tools
cd "$root"
mkdir -p "$work"

export JOBS=${JOBS:-$(nproc)}
export CMAKE_BUILD_PARALLEL_LEVEL=$JOBS

# The builds share objects through ccache, so they keep to one architecture and one set of flags.
command -v ccache >/dev/null || cmake/scripts/apt-install.sh ccache
export CMAKE_CXX_COMPILER_LAUNCHER=ccache CMAKE_CUDA_COMPILER_LAUNCHER=ccache CUDAARCHS=75
# United sources are written in each build's own folder, whose name must not reach the cache's keys.
export CCACHE_BASEDIR=$work CMAKE_GENERATOR='Unix Makefiles'
strict=-DCMAKE_COMPILE_WARNING_AS_ERROR=ON

# The tests start Python many times, and PyTorch takes seconds to compile.
unset PYTHONDONTWRITEBYTECODE
export PYTHONPYCACHEPREFIX=$work/bytecode

fail() {
  echo "FAILED: $*" >&2
  exit 1
}

# The project's files that match the patterns, committed or not.
sources() {
  git ls-files --cached --others --exclude-standard -- "$@" | while read -r file; do
    [[ ! -f $file ]] || echo "$file"
  done
}

need_tools() {
  cmp -s .ci/requirements.txt "$tools/requirements.txt" && return
  python3 -c 'import ensurepip' 2>/dev/null || cmake/scripts/apt-install.sh python3 python3-venv
  python3 -m venv "$tools"
  "$tools/bin/pip" install --quiet --disable-pip-version-check -r .ci/requirements.txt
  cp .ci/requirements.txt "$tools"
}

# Unpacks wheels into a folder of their own, so that only the steps that name it see them.
need_wheels() {
  local folder=$work/$1
  shift
  [[ -d $folder ]] && return
  need_tools
  "$tools/bin/pip" install --quiet --disable-pip-version-check --no-deps --target "$folder" "$@"
}

need_rmm() {
  need_wheels rmm librmm-cu13==26.10.0 rapids-logger==0.3.0
  rmm=$work/rmm/librmm rmm_logger=$work/rmm/rapids_logger
}

need_conda() {
  local folder=$work/$1
  shift
  [[ -f $folder/complete ]] && return
  command -v micromamba >/dev/null || fail "this step needs micromamba on the PATH"
  micromamba create --quiet --yes --prefix "$folder" --channel conda-forge "$@"
  touch "$folder/complete"
}

need_dlpack() {
  need_conda dlpack dlpack=1.3
  dlpack=$work/dlpack/include
}

# An environment with PyTorch, which two steps may ask for at once. It uses the toolkit's libraries,
# and so goes without 4 GB of copies of them.
need_pytorch() {
  (
    flock 9
    [[ -f $work/pytorch/complete ]] && exit
    python3 -m venv "$work/pytorch"
    "$work/pytorch/bin/pip" install --quiet --disable-pip-version-check --no-compile --no-cache-dir \
      -r .ci/pytorch-requirements.txt
    "$work/pytorch/bin/pip" install --quiet --disable-pip-version-check --no-compile --no-cache-dir \
      --no-deps torch==2.11.0
    touch "$work/pytorch/complete"
  ) 9>"$work/pytorch.lock"
  packages=$("$work/pytorch/bin/python" -c 'import sysconfig; print(sysconfig.get_path("platlib"))')
}

# What `make` leaves, in the folder that the `test` step uses.
need_build() {
  make BUILD="$work/main" CMAKE_ARGS="$strict"
}
