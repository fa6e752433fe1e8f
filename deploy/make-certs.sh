#!/bin/sh
# make-certs.sh FOLDER TOOLS_HOST AUTHZ_HOST...
#
# Gives each role a folder of its own under FOLDER, with only what that role may hold. FOLDER/ca is for no service.
# Run again, it renews what expires within 30 days.
# $SERVERS lists the names under `servers:` for which the tool server may ask. The default is "desk".
set -eu
if [ $# -lt 3 ]; then
    echo "Usage: make-certs.sh FOLDER TOOLS_HOST AUTHZ_HOST..." >&2
    exit 2
fi
pki=$1 tools_host=$2
shift 2

# A renewal keeps a certificate's names, so other hosts would be ignored without a word.
hosts=$pki/ca/hosts named="$tools_host $*"
if [ -e "$hosts" ] && [ "$(cat "$hosts")" != "$named" ]; then
    echo "$pki was made for other hosts: $(cat "$hosts"). Name those to renew it, or name a new folder." >&2
    exit 2
fi

# issue CA STEM ROLE [ARGUMENT]...
issue() {
    ca=$pki/ca/$1 stem=$pki/$2
    shift 2
    [ -e "$ca/ca.pem" ] || capgate certs init --dir "$ca" >/dev/null
    mkdir -p "${stem%/*}"
    if [ -e "$stem.pem" ]; then
        capgate certs renew --dir "$ca" --if-expires-within 30d "$stem.pem"
    else
        capgate certs issue --dir "$ca" --out "$stem" "$@" >/dev/null
        echo "Issued $stem.pem"
    fi
}

for host; do
    shift
    set -- "$@" --host "$host"
done
issue internal authz/tls authz "$@"
# shellcheck disable=SC2086 # Each server is an argument of its own.
issue internal tools/tls tool-server ${SERVERS:-desk}
issue internal launcher/tls launcher capgate
issue internal console/tls console console
issue internal admin/tls admin admin
for role in authz tools launcher console admin; do
    cp "$pki/ca/internal/ca.pem" "$pki/$role/"
done

# What agents see comes from another CA, so that it opens nothing at authz.
issue front tools/https authz --host "$tools_host"
mkdir -p "$pki/agent"
cp "$pki/ca/front/ca.pem" "$pki/agent/"
echo "$named" >"$hosts"
