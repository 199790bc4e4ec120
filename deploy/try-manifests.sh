#!/usr/bin/env bash
# Applies kubernetes/opwright.yaml to a new API server on loopback, with strict validation and the restricted Pod
# Security Standard. There are no nodes, so no pod starts.
# It needs etcd, kube-apiserver and kubectl; conda-forge has them as etcd, kubernetes-server and kubernetes-client.
set -euo pipefail
manifest=$(realpath "$(dirname "$0")/kubernetes/opwright.yaml")
folder=$(mktemp -d)
trap 'exec 2>/dev/null; kill -KILL $(jobs -p); wait; rm -rf "$folder"' EXIT
cd "$folder"

address() { python3 -c 'import socket; print("127.0.0.1:%d" % socket.create_server(("127.0.0.1", 0)).getsockname()[1])'; }
store=http://$(address) api=$(address) token=$(openssl rand -hex 16)
openssl genrsa -out accounts.key 2048 2>/dev/null
echo "$token,admin,admin,system:masters" >tokens.csv

peer=http://$(address)
etcd --data-dir etcd --listen-client-urls "$store" --advertise-client-urls "$store" --listen-peer-urls "$peer" \
    --initial-advertise-peer-urls "$peer" --initial-cluster "default=$peer" >etcd.log 2>&1 &
kube-apiserver --etcd-servers "$store" --bind-address 127.0.0.1 --advertise-address 127.0.0.1 --secure-port "${api#*:}" \
    --endpoint-reconciler-type none --cert-dir certificates --token-auth-file tokens.csv \
    --service-account-issuer "https://$api" --service-account-key-file accounts.key \
    --service-account-signing-key-file accounts.key --service-cluster-ip-range 10.0.0.0/24 >api.log 2>&1 &

kubectl() {
    command kubectl --kubeconfig /dev/null --cache-dir cache --server "https://$api" --token "$token" \
        --certificate-authority certificates/apiserver.crt "$@"
}
for _ in $(seq 120); do
    kubectl get namespace default >/dev/null 2>&1 && break
    sleep 1
done
kubectl label namespace default pod-security.kubernetes.io/warn=restricted || { tail api.log && exit 1; }
kubectl apply --validate=strict --warnings-as-errors --filename "$manifest"
echo "Passed, on $(kube-apiserver --version)."
