#!/usr/bin/env bash
# Runs the Dockerfile's steps in a clean Debian root, and asks the service there for one result. It needs root and debootstrap.
# Debian's Python 3.11 stands in for python:3.11-slim. Usage: deploy/try-without-docker.sh EMPTY_FOLDER
set -euo pipefail
root=$(realpath "$1")
cd "$(dirname "$0")/.."

[ -x "$root/usr/bin/python3" ] || debootstrap --variant=minbase --include=python3-venv bookworm "$root" >/dev/null
mkdir -p "$root/source"
cp -r pyproject.toml constraints.txt README.md kernels service "$root/source"
# Fetched from outside, where pip is configured.
python3 -m pip download --quiet --dest "$root/wheels" --constraint constraints.txt . hatchling
inside() { env -i PATH=/usr/sbin:/usr/bin PIP_NO_INDEX=1 PIP_FIND_LINKS=/wheels chroot "$root" sh -ec "$1"; }
inside "ln -sf python3 /usr/bin/python"
sed -n 's/^RUN //p' Dockerfile | while read -r step; do inside "cd /source && $step" >/dev/null; done
rm -r "$root/source" "$root/wheels"

# Root owns the tree, so the service can write to nothing but its volumes and /tmp.
variables=$(sed -n '/^ENV /,/[^\\]$/p' Dockerfile | grep -o 'OPWRIGHT_[A-Z_]*=[^ ]*')
port=$(python3 -c 'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])')
# shellcheck disable=SC2086
env -i $variables OPWRIGHT_HOST=127.0.0.1 OPWRIGHT_PORT="$port" \
    "$(command -v chroot)" --userspec=10001:10001 "$root" /opt/opwright/bin/opwright serve &
trap 'kill $!; wait' EXIT
ask() { curl --silent --show-error --fail --noproxy '*' "$@"; }
ask --retry 60 --retry-delay 1 --retry-connrefused "http://127.0.0.1:$port/readyz" 2>/dev/null
ask "http://127.0.0.1:$port/v1/operators/pool2d/compute" -F call=@examples/pool.json -F input=@examples/image.npy \
    --output /dev/null --dump-header -
ask "http://127.0.0.1:$port/docs" --output /dev/null
ls "$root/cache"
