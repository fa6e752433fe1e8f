#!/bin/sh
# one-host.sh FOLDER DATABASE_URL
#
# Lays out the deployment on this host's loopback: under FOLDER, a working folder for each role. It starts nothing.
set -eu
if [ $# -ne 2 ]; then
    echo "Usage: one-host.sh FOLDER DATABASE_URL" >&2
    exit 2
fi
deploy=$(dirname "$0") site=$1 store=$2
if [ -e "$site" ]; then
    echo "$site is already there, and nothing is overwritten. Name a new folder." >&2
    exit 2
fi
if ! command -v capgate >/dev/null; then
    echo "capgate is not on PATH. Activate the virtual environment that has it." >&2
    exit 2
fi
umask 077
mkdir -p "$site"
echo '*' >"$site/.gitignore"
"$deploy/make-certs.sh" "$site/pki" 127.0.0.1 127.0.0.1 >/dev/null

# role NAME VARIABLE=VALUE...
role() {
    folder=$site/$1
    mkdir "$folder"
    ln -s "../pki/$1" "$folder/certs"
    { cat "$deploy/config/$1.yaml"; printf '\nenv_file: settings.env\n'; } >"$folder/capgate.yaml"
    shift
    printf '%s\n' "$@" >"$folder/settings.env"
}

authz=127.0.0.1:7443
set -- "CAPGATE_AUTHZ_1=$authz" "CAPGATE_AUTHZ_2=$authz"
role authz "CAPGATE_STORE=$store" "CAPGATE_LISTEN=$authz" CAPGATE_METRICS=127.0.0.1:9464 \
    CAPGATE_OIDC_ISSUER=https://login.corp.example CAPGATE_CONSOLE_URL=https://capgate.corp.example
role tools "$@" CAPGATE_LISTEN=127.0.0.1:8443 CAPGATE_TOOLS_HOST=127.0.0.1 CAPGATE_METRICS=127.0.0.1:9465
role launcher "$@"
role admin "$@"

mkdir -p "$site/agent/session"
ln -s ../pki/agent "$site/agent/certs"
cp "$deploy/agent.py" "$site/agent/"
echo "Wrote $site. Next, in it: capgate serve authz --config authz/capgate.yaml"
