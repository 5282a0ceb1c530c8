#!/usr/bin/env bash
# Installs Open MPI, MPICH and PyTorch from conda-forge into .tools/parallel, and prints that folder.
set -euo pipefail
cd "$(dirname "$0")/../.."

root=$PWD/.tools/parallel
# Each has a folder of its own, because both MPIs bring an `mpirun`.
install() {
  local name=$1
  shift
  if [[ ! -e $root/$name/installed ]]; then
    echo "Installing $*" >&2
    rm -rf "${root:?}/$name"
    micromamba create --yes --quiet --prefix "$root/$name" --channel conda-forge "$@" >&2
    touch "$root/$name/installed"
  fi
}
install openmpi 'openmpi=5'
install mpich 'mpich=5'
install torch 'python=3.12' 'pytorch=2.*=cpu_generic*'
echo "$root"
