#!/bin/sh
# Makes a private authority in the working directory, and with it two certificates for a year:
# host.pem for host.cfg and client.pem for balancer.cfg. Both hold their keys; ca.pem is public.
set -eu
umask 077

certificate() {
    openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -days 365 "$@"
}

# Each has one purpose, so that a host's key does not let it call other hosts.
issue() {
    certificate -subj "/CN=procpool-$1" -CA ca.pem -CAkey ca.key -keyout - \
        -addext basicConstraints=CA:FALSE -addext "extendedKeyUsage=$2" >"$1.pem"
}

certificate -subj /CN=procpool-ca -keyout ca.key -out ca.pem
issue host serverAuth
issue client clientAuth
