#!/usr/bin/env bash
# Runs the Dockerfile's steps in a clean Debian root, serves from it as the image would, and checks one result.
# Debian's Python 3.11 stands in for python:3.11-slim, and `opwright warm` is left out.
# It needs root, debootstrap, curl, and a python3 of version 3.11 with pip.
# Usage: deploy/try-without-docker.sh NEW_FOLDER
set -euo pipefail
# The mounts below end with this script.
[ -n "${OWN_MOUNTS:-}" ] || OWN_MOUNTS=1 exec unshare --mount bash "$0" "$@"
mkdir "$1"
folder=$(realpath "$1")
root=$folder/root
cd "$(dirname "$0")/.."

debootstrap --variant=minbase --include=python3-venv,python-is-python3 bookworm "$root" >"$folder/debootstrap.log"
mkdir "$root/source"
cp -r pyproject.toml constraints.txt README.md kernels service "$root/source"
# Fetched from outside, where pip is configured.
python3 -m pip download --quiet --dest "$root/wheels" --constraint constraints.txt . hatchling
sed -n '/opwright warm/d; s/^RUN //p' Dockerfile | while read -r step; do
    echo "RUN $step"
    env -i PATH=/usr/sbin:/usr/bin PIP_NO_INDEX=1 PIP_FIND_LINKS=/wheels PIP_QUIET=1 \
        "$(command -v chroot)" "$root" sh -ec "cd /source && $step" </dev/null
done
rm -r "$root/source" "$root/wheels"

mount --bind "$root" "$root"
for volume in data cache; do
    cp -a "$root/$volume" "$folder/$volume"
    mount --bind "$folder/$volume" "$root/$volume"
done
mount -t tmpfs tmpfs "$root/tmp"
mount -t proc proc "$root/proc"
mount -o remount,bind,ro "$root"
[ ! -w "$root/opt/opwright" ]

port=$(python3 -c 'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])')
# The build arguments that these name are empty by default.
mapfile -t variables < <(sed -n '/^ENV /,/[^\\]$/p' Dockerfile | grep -o '[A-Z_]*=[^ ]*' |
    sed 's|$PATH|/usr/bin|; s|$[A-Z_]*$||')
user=$(sed -n 's/^USER //p' Dockerfile | tail -1)
as_image=(env -i "${variables[@]}" OPWRIGHT_HOST=127.0.0.1 OPWRIGHT_PORT="$port"
    "$(command -v chroot)" --userspec="$user:$user" "$root")
"${as_image[@]}" opwright serve &
service=$!
trap 'kill $service' EXIT

ask() { curl --silent --show-error --fail --noproxy '*' "http://127.0.0.1:$port$1" "${@:2}"; }
ask /readyz --retry 120 --retry-delay 1 --retry-connrefused --output /dev/null 2>/dev/null
"${as_image[@]}" python -c "$(sed -n 's/.*CMD \["python", "-c", "\(.*\)"\]/\1/p' Dockerfile)"
ask /docs --output /dev/null
answer=$(ask /v1/operators/pool2d/compute/json --data '{"params": {"kind": "max", "window": 2},
    "inputs": {"input": {"data": [[[[1], [7]], [[3], [4]]]], "layout": "NHWC"}}}')
echo "$answer"
[[ $answer == *'"data":[[[[7.0]]]]'* ]]
compgen -G "$folder/cache/*.kernel" >/dev/null

trap - EXIT
kill $service
wait $service
echo "Passed: user $user, a read-only tree, a compiled kernel in the cache, and a clean end on SIGTERM."
