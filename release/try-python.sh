#!/usr/bin/env bash
# Installs the Python package from a wheel or a git URL, outside the checkout, and migrates with it.
# PYTHON names the interpreter. It needs Linux, for SQLite.
set -euo pipefail
source=${1:?usage: try-python.sh WHEEL-OR-GIT-URL}
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT

"${PYTHON:-python3}" -m venv "$folder/venv"
"$folder/venv/bin/pip" install --quiet --disable-pip-version-check "$source" alembic
cp -r "$(dirname "$0")/../python/tests/projects" "$folder/project"
cd "$folder/project"
export PATH=$folder/venv/bin:$PATH DATABASE_URL=sqlite:///$PWD/shop.db STYLE=connect

[[ $(command -v dblock) == "$folder/venv/bin/dblock" ]]
STEPS='import subprocess; subprocess.run(["dblock", "status"], check=True)' alembic upgrade head |
    grep 'migrate .*held'
dblock run --lock migrate -- alembic upgrade head
python -c 'import dblock, pathlib; assert pathlib.Path(dblock.__file__).with_name("py.typed").exists()'
echo 'The package and its command work.'
