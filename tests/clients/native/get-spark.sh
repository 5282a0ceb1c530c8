#!/usr/bin/env bash
# Installs Spark from PyPI into .tools/spark, and prints that folder. Spark needs Java 17 or later on PATH.
set -euo pipefail
cd "$(dirname "$0")/../../.."

version=4.3.0
root=$PWD/.tools/spark
if [[ ! -e $root/installed-$version ]]; then
  echo "Installing pyspark $version" >&2
  rm -rf "$root"
  python3 -m venv "$root"
  "$root/bin/pip" install --quiet --disable-pip-version-check --no-compile "pyspark==$version" >&2
  touch "$root/installed-$version"
fi
echo "$root"
