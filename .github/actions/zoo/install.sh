#!/usr/bin/env bash
# Install the package that this Action belongs to, in the runner's tool cache.
# Nothing is added to PATH or to the job's environment, so stages see the runner as it was.
set -euo pipefail

action=$(cd "$(dirname "$0")" && pwd)
package=$(cd "$action/../../.." && pwd)
home=${RUNNER_TOOL_CACHE:-$RUNNER_TEMP}/gitflow-zoo
uv_version=0.14.1
python_version=3.15

# Ubuntu 24.04 denies the namespaces that the sandboxes need. A hosted runner is discarded after the job, so the
# setting can be changed there. zoo installs bubblewrap itself, before the first task that needs it.
restriction=/proc/sys/kernel/apparmor_restrict_unprivileged_userns
if [[ ${RUNNER_ENVIRONMENT:-} == github-hosted && $(cat "$restriction" 2>/dev/null) == 1 ]]; then
    echo 0 | sudo --non-interactive tee "$restriction" >/dev/null ||
        echo "::warning::zoo could not allow user namespaces, so its sandboxes are incomplete or unavailable."
fi

# Named by content, so that a runner that keeps its tool cache installs each version once.
cd "$package"
key=$(
    {
        echo "$ZOO_EXTRAS"
        find pyproject.toml .github/actions/zoo gitflow_zoo -type f ! -name '*.pyc' -exec cksum {} + | sort
    } | git hash-object --stdin
)
venv=$home/$key
echo "python=$venv/bin/python" >>"$GITHUB_OUTPUT"
if [[ -e $venv/complete && -x $venv/bin/python ]]; then
    exit 0
fi

# Away from the repository, whose own uv and pip settings are not meant for this.
mkdir -p "$home"
cd "$home"
if ! uv=$(command -v uv); then
    uv=$home/uv-$uv_version/bin/uv
    if [[ ! -x $uv ]]; then
        python3 -m pip install --quiet --disable-pip-version-check --no-compile --no-cache-dir --only-binary :all: \
            --upgrade --target "uv-$uv_version" "uv==$uv_version" || {
            echo "::error::zoo could not install uv. The runner needs uv, or python3 with pip, and a package index."
            exit 2
        }
    fi
fi

# A hosted runner's own Python is too old, but its image keeps newer ones in the tool cache, where uv does not search.
for marker in "${RUNNER_TOOL_CACHE:-}/Python/$python_version".*/*.complete; do
    if [[ -e $marker ]]; then
        PATH+=:${marker%.complete}/bin
    fi
done
# Failing that, uv downloads one, which must stay in the tool cache with its venv.
UV_PYTHON_INSTALL_DIR=$home/python "$uv" venv --quiet --clear --no-project --python "$python_version" "$venv" || {
    echo "::error::uv found no Python $python_version and could not download it. Put it on PATH before this step."
    exit 2
}
# The package is pure Python. Building a wheel would take a second, and install an unpinned build backend.
site_packages=$venv/lib/python$python_version/site-packages
cp -RL "$package/gitflow_zoo" "$site_packages/"
# Compile it during the downloads, instead of on its first import.
"$venv/bin/python" -I -m compileall -qq "$site_packages/gitflow_zoo" &
"$uv" pip install --quiet --python "$venv/bin/python" --constraints - --requirements "$package/pyproject.toml" \
    ${ZOO_EXTRAS:+"--extra=${ZOO_EXTRAS// /}"} <"$action/constraints.txt"
wait
touch "$venv/complete"
