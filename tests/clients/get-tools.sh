#!/bin/sh
# Installs the workflow tools into .tools/clients, unless they are there, and prints the folder of their programs.
# Nextflow needs Java 17 or later, and Maven to fetch it.
set -eu
here=$(dirname "$(realpath "$0")")
tools=$(realpath -m "$here/../../.tools/clients")
mkdir -p "$tools"
exec 9>"$tools/lock"
flock 9

# A copy of each list is kept once all of it is installed, so a changed list installs again.
if ! cmp -s "$here/tools.txt" "$tools/tools.txt"; then
  python3 -m venv "$tools"
  "$tools/bin/pip" install --quiet --disable-pip-version-check --requirement "$here/tools.txt" >&2
  cp "$here/tools.txt" "$tools/"
fi

if ! cmp -s "$here/pom.xml" "$tools/pom.xml"; then
  if ! command -v mvn >/dev/null; then
    echo "Nextflow is fetched with Maven, and mvn is not on PATH" >&2
    exit 1
  fi
  rm -rf "$tools/nextflow"
  mvn --batch-mode --quiet --file "$here/pom.xml" -Dmaven.repo.local="$tools/maven" -DoutputDirectory="$tools/nextflow" \
    org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy-dependencies >&2
  cp "$here/pom.xml" "$tools/"
fi
cmp -s "$here/nextflow" "$tools/bin/nextflow" || install "$here/nextflow" "$tools/bin/"

echo "$tools/bin"
