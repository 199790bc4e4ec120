#!/usr/bin/env bash
# Builds the image, starts it as docker-compose.yml would, and checks a computation, the health check, the user, and
# that a stored model survives a restart.
#
# Usage: deploy/try-image.sh [docker | podman | buildah]      (left out, the first of these that is installed)
#
# Buildah needs no engine and no registry, but it needs root and debootstrap: Debian's Python stands in for the base
# image. It runs the container in a chroot, which shares this machine's network and cannot make the tree read-only.
set -euo pipefail
cd "$(dirname "$0")/.."
engine=${1:-$(basename "$(command -v docker || command -v podman || echo buildah)")}
image=opwright-trial name=opwright-trial-$$ folder=$(mktemp -d)
port=$(python3 -c 'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])')
settings=(--env OPWRIGHT_ALLOW_OPEN=true --env OPWRIGHT_ALLOWED_HOSTS=opwright --cap-drop ALL)

if [ "$engine" = buildah ]; then
    buildah() { command buildah --root "$folder/images" --runroot "$folder/run" --storage-driver vfs "$@"; }
    build() {
        debootstrap --variant=minbase --include=python3,python3-venv,python-is-python3,ca-certificates \
            bookworm "$folder/base" >"$folder/debootstrap.log"
        base=$(buildah from scratch)
        buildah add --quiet "$base" "$folder/base" /
        buildah config --env PATH=/usr/local/bin:/usr/sbin:/usr/bin "$base"
        buildah commit --quiet --rm "$base" "docker.io/library/$(sed -n 's/^FROM \([^ ]*\)$/\1/p' Dockerfile)"
        # The build reaches the package index as this machine does. These mounts leave nothing in the image.
        mkdir -p "$folder/pip"
        index=${PIP_INDEX_URL:-$(python3 -m pip config get global.index-url 2>/dev/null || true)}
        cp "${PIP_CERT:-$(python3 -m pip config get global.cert 2>/dev/null || echo /etc/ssl/certs/ca-certificates.crt)}" \
            "$folder/pip/certificates.pem"
        printf '[global]\nquiet = 1\ncert = /etc/xdg/pip/certificates.pem\n%s\n' "${index:+index-url = $index}" \
            >"$folder/pip/pip.conf"
        buildah bud --pull-never --format docker --isolation chroot --volume "$folder/pip:/etc/xdg/pip:ro" --tag $image .
        buildah from --pull-never --name "$name" $image >/dev/null
        install -d -o 10001 "$folder/data" "$folder/cache"
    }
    inside() {
        buildah run --isolation chroot "${settings[@]}" --env OPWRIGHT_HOST=127.0.0.1 --env OPWRIGHT_PORT="$port" \
            --volume "$folder/data:/data" --volume "$folder/cache:/cache" --volume "$PWD/models:/models:ro" "$name" -- "$@"
    }
    start() {
        read -ra command < <(buildah inspect --type image --format '{{range .Docker.Config.Cmd}}{{.}} {{end}}' $image; echo)
        inside sh -c 'echo $$ >/cache/pid; exec "$@"' sh "${command[@]}" </dev/null &
        service=$!
    }
    stop() { kill "$(cat "$folder/cache/pid")" && rm "$folder/cache/pid" && wait "$service"; }
    health_program() { buildah inspect --type image --format '{{index .Docker.Config.Healthcheck.Test 3}}' $image; }
    clean() { [ ! -f "$folder/cache/pid" ] || stop; }
else
    build() {
        # Podman's own format drops the health check.
        BUILDAH_FORMAT=docker "$engine" build --tag $image .
    }
    inside() { "$engine" exec "$name" "$@"; }
    start() {
        "$engine" run --detach --name "$name" "${settings[@]}" --publish "127.0.0.1:$port:8000" --read-only --tmpfs /tmp \
            --security-opt no-new-privileges --volume "$name-data:/data" --volume "$name-cache:/cache" \
            --volume "$PWD/models:/models:ro" $image
    }
    stop() { "$engine" stop --time 60 "$name" && [ "$("$engine" wait "$name")" = 0 ] && "$engine" rm "$name"; }
    health_program() { "$engine" image inspect --format '{{index .Config.Healthcheck.Test 3}}' $image; }
    clean() { "$engine" rm --force "$name" && "$engine" volume rm "$name-data" "$name-cache"; }
fi
trap 'clean >/dev/null 2>&1 || true; rm -rf --one-file-system "$folder"' EXIT

ask() { curl --silent --show-error --fail-with-body --noproxy '*' "http://127.0.0.1:$port$1" "${@:2}"; }
start_and_wait() {
    start
    ask /readyz --retry 180 --retry-delay 1 --retry-all-errors --output /dev/null 2>/dev/null
}
expect() {
    [[ $2 == *"$3"* ]] || { echo "Failed: $1. Expected $3, and got $2" >&2 && exit 1; }
    echo "Passed: $1."
}
scores() { ask "/v1/models/net/compute?top=3" --data-binary @examples/image.npy; }

build
start_and_wait
expect "the health check" "$(inside python -c "$(health_program)" && echo healthy)" healthy
expect "the user" "$(inside id)" "uid=10001"
expect "the program cannot be changed" "$(inside sh -c '[ -w /opt/opwright ] || echo no')" no
expect "a computation" "$(ask /v1/operators/pool2d/compute/json --data '{"params": {"kind": "max", "window": 2},
    "inputs": {"input": {"data": [[[[1], [7]], [[3], [4]]]], "layout": "NHWC"}}}')" '"data":[[[[7.0]]]]'
expect "its kernel is in the cache" "$(inside sh -c 'ls /cache/*.kernel')" .kernel
expect "the page and /docs" "$(ask / && ask /docs)" swagger-ui
ask /v1/models/net --upload-file examples/graph.json --output /dev/null
before=$(scores)
expect "a model runs" "$before" '"score":'
stop
start_and_wait
expect "the model survives a restart" "$(scores)" "$before"
stop
echo "Passed: a clean end on SIGTERM."
