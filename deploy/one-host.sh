#!/bin/sh
# one-host.sh FOLDER [DATABASE_URL]
#
# Lays out the deployment on this host's loopback: under FOLDER, a working folder for each role. It starts nothing.
# Without DATABASE_URL, authz uses SQLite. $SERVERS is as for make-certs.sh.
# The addresses of the identity provider and the console are those that examples/refunds/provider.ts expects.
set -eu
if [ $# -lt 1 ] || [ $# -gt 2 ]; then
    echo "Usage: one-host.sh FOLDER [DATABASE_URL]" >&2
    exit 2
fi
deploy=$(dirname "$0") site=$1 store=${2:-sqlite:authz.db}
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

# role NAME CONFIG VARIABLE=VALUE...
role() {
    folder=$site/$1
    mkdir "$folder"
    ln -s "../pki/$1" "$folder/certs"
    { cat "$deploy/config/$2.yaml"; printf '\nenv_file: settings.env\n'; } >"$folder/capgate.yaml"
    shift 2
    printf '%s\n' "$@" >"$folder/settings.env"
}

secret() {
    od -An -N24 -tx1 /dev/urandom | tr -d ' \n'
}

authz=127.0.0.1:7443
provider=CAPGATE_OIDC_ISSUER=http://127.0.0.1:4000 console=CAPGATE_CONSOLE_URL=http://127.0.0.1:4003
helpdesk_secret=$(secret) console_secret=$(secret)
set -- "CAPGATE_AUTHZ_1=$authz" "CAPGATE_AUTHZ_2=$authz"

role authz authz "CAPGATE_STORE=$store" "CAPGATE_LISTEN=$authz" CAPGATE_METRICS=127.0.0.1:9464 "$provider" "$console"
role tools tools "$@" CAPGATE_LISTEN=127.0.0.1:8443 CAPGATE_METRICS=127.0.0.1:9465 CAPGATE_TOOLS_HOST=127.0.0.1
role launcher launcher-service "$@" CAPGATE_LISTEN=127.0.0.1:4001 CAPGATE_METRICS=127.0.0.1:9466 "$provider" \
    CAPGATE_LAUNCHER_HOST=127.0.0.1 "CAPGATE_HELPDESK_SECRET=$helpdesk_secret"
role console console "$@" CAPGATE_LISTEN=127.0.0.1:4003 CAPGATE_METRICS=127.0.0.1:9467 "$provider" "$console" \
    "CAPGATE_CONSOLE_SECRET=$console_secret"
role admin admin "$@"

# The secrets that your back end and your identity provider must know.
printf '%s\n' "HELPDESK_SECRET=$helpdesk_secret" "CONSOLE_SECRET=$console_secret" "HELPDESK_LOGIN_SECRET=$(secret)" \
    >"$site/peers.env"

mkdir -p "$site/agent/session"
ln -s ../pki/agent "$site/agent/certs"
cp "$deploy/agent.py" "$site/agent/"
echo "Wrote $site. Next, in it: capgate serve authz --config authz/capgate.yaml"
