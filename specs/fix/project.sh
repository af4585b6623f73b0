# Usage: project.sh install|test. Runs the usual command for the first kind of project that the directory matches.
set -euo pipefail

if [ -f package.json ]; then
    install="npm install --no-package-lock" test="npm test"
    [ ! -f package-lock.json ] || install="npm ci"
elif [ -f pyproject.toml ] || [ -f setup.py ] || [ -f requirements.txt ]; then
    install="python3 -m venv .venv && echo '*' >.venv/.gitignore && .venv/bin/pip install -q pytest"
    [ ! -f requirements.txt ] || install+=" -r requirements.txt"
    if [ -f setup.py ] || grep -qs '^\[project\]' pyproject.toml; then install+=" -e '.[test,dev]'"; fi
    test=".venv/bin/python -m pytest"
elif [ -f Makefile ]; then
    install="true" test="make test"
else
    echo "This project has no package.json, Python project file or Makefile. Set the commands in specs/fix.yml." >&2
    exit 2
fi
eval "${!1}"
