#!/bin/sh
# Installs or upgrades the gateway. The new version is built and tried beside the running one,
# so a failure up to that point changes nothing that is in use. If it then does not start, the old one is put back.
set -eu
umask 022

usage() {
    cat <<END
Usage: install.sh [--enrolled DIR] [--site FILE] [--model FILE] [--trust FILE] [--operator FILE]
                  [--wheels DIR] [--root DIR]

  --enrolled DIR the directory of \`damsight enrol\`, which stands for the next four and the certificate
  --site FILE    the site file; needed the first time
  --model FILE   the gateway's first model
  --trust FILE   signing.pub, without which no model updates are taken
  --operator FILE  signing.pub of a key that may send orders, and so change the site file
  --wheels DIR   install from this directory of wheels, offline; otherwise from this package or checkout
  --root DIR     put everything under DIR and start nothing, to see what it would do

What is not given stays as it is. Outside the Debian package, PYTHON names the interpreter (default: python3.14).
END
}

fail() {
    echo "install.sh: $*" >&2
    exit 1
}

# Renamed into place, so that a power cut leaves the old file or the new one.
put() {
    install -D -m 644 -- "$1" "$2.new"
    sync "$2.new"
    mv -f -- "$2.new" "$2"
}

here=$(dirname -- "$(realpath -- "$0")")
runtime=$here/../runtime # only in the Debian package
python=${PYTHON:-python3.14}
enrolled='' site='' model='' trust='' operator='' wheels='' root=''
while [ $# -gt 0 ]; do
    case $1 in
        -h | --help) usage; exit ;;
        --site | --model | --trust | --operator) [ -f "${2-}" ] || fail "$1 needs a file, and '${2-}' is none" ;;
        --enrolled | --wheels | --root) [ -d "${2-}" ] || fail "$1 needs a directory, and '${2-}' is none" ;;
        *) usage >&2; fail "unknown option $1" ;;
    esac
    path=$(realpath -- "$2")
    case $1 in
        --site) site=$path ;;
        --model) model=$path ;;
        --trust) trust=$path ;;
        --operator) operator=$path ;;
        --enrolled) enrolled=$path ;;
        --wheels) wheels=$path ;;
        --root) root=${path%/} ;;
    esac
    shift 2
done

opt=$root/opt/damsight
etc=$root/etc/damsight
units=$root/etc/systemd/system
editable=$etc/editable
if [ -n "$enrolled" ]; then
    [ -f "$enrolled/site.toml" ] || fail "$enrolled holds no site.toml: is it the directory of 'damsight enrol'?"
    site=${site:-$enrolled/site.toml}
    [ -n "$model" ] || [ ! -f "$enrolled/model" ] || model=$enrolled/model
    [ -n "$trust" ] || [ ! -f "$enrolled/signing.pub" ] || trust=$enrolled/signing.pub
    [ -n "$operator" ] || [ ! -f "$enrolled/operator.pub" ] || operator=$enrolled/operator.pub
fi
site=${site:-$etc/site.toml}
[ -n "$operator" ] || [ ! -f "$etc/operator.pub" ] || operator=$etc/operator.pub
[ -n "$model" ] || [ ! -f "$etc/model" ] || model=$etc/model
[ -n "$trust" ] || [ ! -f "$etc/signing.pub" ] || trust=$etc/signing.pub

[ -n "$root" ] || [ "$(id -u)" = 0 ] || fail "run it as root"
[ ! -L "$editable/site.toml" ] || fail "$editable/site.toml is a link, which no gateway makes: look into it"
[ -f "$site" ] || fail "give the site file with --site"
if [ -n "$wheels" ] || [ ! -d "$runtime" ]; then
    runtime=''
    [ -n "$wheels" ] || [ -f "$here/../pyproject.toml" ] || fail "this is no checkout: give --wheels"
    # onnxruntime has no build for a later Python.
    "$python" -c 'import ensurepip, sys; sys.exit(sys.version_info[:2] != (3, 14) or sys.maxsize < 2**32)' ||
        fail "it needs a 64-bit Python 3.14 with its venv module, and '$python' is none." \
            "Install the package of 'make package', which has its own, or set PYTHON=/path/to/python3.14"
    [ -n "$root" ] || case $("$python" -c 'import os, sys; print(os.path.realpath(sys.executable))') in
        /home/* | /root/*) fail "the service cannot see home directories: set PYTHON to one that is installed elsewhere" ;;
    esac
fi
for secret in "$etc"/credentials/*; do
    case ${secret##*/} in
        '*') ;;
        *[!A-Za-z0-9._-]*) fail "rename $secret: use only letters, digits and . _ -" ;;
    esac
done

mkdir -p "$opt"
exec 9>"$opt/lock"
flock -n 9 || fail "another installer is running"
previous_slot=$(readlink "$opt/current") || previous_slot=''
if [ "$previous_slot" = a ]; then slot=b; else slot=a; fi
if [ -n "$runtime" ]; then
    rm -rf -- "${opt:?}/$slot"
    { cp -a -- "$runtime" "$opt/$slot" && "$opt/$slot/bin/python" -I -m compileall -q -j 0 "$opt/$slot"/lib/python3.14; } ||
        fail "the program could not be copied to $opt/$slot; nothing in use was changed"
else
    # pip has its own environment, since setting it up takes longer than all the rest. It is kept until Python itself
    # changes, because an old pip does not run under a newer Python.
    pip_python=$("$opt/pip/bin/python" -c 'import pip, sys; print(sys.version)' 2>/dev/null) || pip_python=''
    [ "$pip_python" = "$("$python" -c 'import sys; print(sys.version)')" ] || "$python" -m venv --clear "$opt/pip"
    "$python" -m venv --clear --without-pip "$opt/$slot"
    if [ -n "$wheels" ]; then set -- --no-index --find-links "$wheels" damsight; else set -- "$here/.."; fi
    [ ! -f "$here/../constraints.txt" ] || set -- --constraint "$here/../constraints.txt" "$@"
    "$opt/pip/bin/python" -m pip --python "$opt/$slot/bin/python" --disable-pip-version-check --no-cache-dir \
        install --quiet "$@" ||
        fail "the packages could not be installed; nothing in use was changed"
fi

# The site file is tried where it will be, since the files that it names are looked for beside it.
install -d -m 750 "$etc"
install -d -m 700 "$etc/credentials"
put "$site" "$etc/site.toml.trial"
secrets=$(mktemp -d "$etc/.credentials.XXXXXX")
trap 'rm -rf -- "$secrets"' EXIT
for secret in "$etc"/credentials/* ${enrolled:+"$enrolled"/credentials/*}; do
    [ ! -f "$secret" ] || install -m 600 -- "$secret" "$secrets/"
done
for key in "$trust" ${operator:+"$operator"}; do
    CREDENTIALS_DIRECTORY=$secrets "$opt/$slot/bin/damsight-edge" check "$etc/site.toml.trial" --offline \
        ${model:+--model "$model"} ${key:+--trust "$key"} || fail "nothing in use was changed"
done
sync -f "$opt/$slot"

# What `restore_previous_version` needs. An old version cannot open a database that a new one has migrated. A gateway
# acknowledges no message before it reports ready, so a copy from just before its start lacks nothing.
state=/var/lib/damsight
rollback=$opt/rollback
rm -rf -- "$rollback"
install -d -m 700 "$rollback"
settings=$(cd "$root/" && ls -d etc/damsight etc/systemd/system/damsight-edge.service* 2>/dev/null) || true
# shellcheck disable=SC2086
tar -C "$root/" -cf "$rollback/settings.tar" --exclude='*.trial' --exclude='.credentials.*' $settings

restore_previous_version() {
    systemctl stop damsight-edge.service
    tar -C / -xf "$rollback/settings.tar"
    if [ -d "$rollback/database" ]; then
        rm -f -- "$state/gateway.sqlite-wal" "$state/gateway.sqlite-shm"
        mv -f -- "$rollback"/database/* "$state/"
    fi
    switch_slot "$previous_slot"
    systemctl daemon-reload
    systemctl start damsight-edge.service
}

copy_database() {
    mkdir "$rollback/database"
    for file in "$state/gateway.sqlite" "$state/gateway.sqlite-wal"; do
        [ ! -f "$file" ] || cp -p --reflink=auto -- "$file" "$rollback/database/" || return 1
    done
}

switch_slot() {
    ln -sfn "$1" "$opt/next"
    mv -fT "$opt/next" "$opt/current"
}

put "$here/sysusers.conf" "$root/etc/sysusers.d/damsight.conf"
systemd-sysusers --root="$root/" damsight.conf
[ "$(id -u)" != 0 ] || chgrp "$(awk -F: '$1 == "damsight" { print $3 }' "$root/etc/group")" "$etc"
cmp -s "$site" "$etc/site.toml" || [ ! -f "$etc/site.toml" ] || put "$etc/site.toml" "$etc/site.toml.before"
for secret in ${enrolled:+"$enrolled"/credentials/*}; do
    [ ! -f "$secret" ] || mv -f -- "$secrets/${secret##*/}" "$etc/credentials/"
done
if [ -n "$operator" ]; then
    # An order replaces the site file, so that lies in a directory of its own, where the service may write.
    install -d -m 750 "$editable"
    mv -fT "$etc/site.toml.trial" "$editable/site.toml"
    [ "$(id -u)" != 0 ] || chown -h "$(awk -F: '$1 == "damsight" { print $3 ":" $4 }' "$root/etc/passwd")" "$editable"
    ln -sfn editable/site.toml "$etc/site.toml.trial"
    put "$operator" "$etc/operator.pub"
fi
mv -fT "$etc/site.toml.trial" "$etc/site.toml"
[ -z "$model" ] || put "$model" "$etc/model"
[ -z "$trust" ] || put "$trust" "$etc/signing.pub"

put "$here/damsight-edge.service" "$units/damsight-edge.service"
{
    echo '# Written by the installer, from what /etc/damsight holds.'
    echo '[Service]'
    echo "Environment=\"DAMSIGHT_FILES=${model:+--model=/etc/damsight/model} ${trust:+--trust=/etc/damsight/signing.pub}${operator:+ --operator=/etc/damsight/operator.pub}\""
    [ -z "$operator" ] || echo 'ReadWritePaths=/etc/damsight/editable'
    for secret in "$etc"/credentials/*; do
        [ -f "$secret" ] || continue
        echo "LoadCredential=${secret##*/}:/etc/damsight/credentials/${secret##*/}"
        # Without a fallback, deleting an old secret would keep the service from ever starting again.
        echo "SetCredential=${secret##*/}:missing"
    done
} | put /dev/stdin "$units/damsight-edge.service.d/installed.conf"

broker_changed=''
if [ ! -d "$root/etc/mosquitto/conf.d" ]; then
    echo "Mosquitto is not installed here. If you install it later, run this again."
elif ! cmp -s "$here/mosquitto.conf" "$root/etc/mosquitto/conf.d/damsight.conf"; then
    put "$here/mosquitto.conf" "$root/etc/mosquitto/conf.d/damsight.conf"
    broker_changed=yes
fi

mkdir -p "$root/usr/local/bin"
ln -sfn /opt/damsight/current/bin/damsight-edge "$root/usr/local/bin/damsight-edge"
systemctl --root="$root/" --quiet enable damsight-edge.service

if [ -z "$root" ] && [ -d /run/systemd/system ]; then
    systemctl daemon-reload
    systemctl stop damsight-edge.service
    if [ -n "$previous_slot" ] && [ -f "$state/gateway.sqlite" ] && ! copy_database; then
        rm -rf -- "$rollback/database"
        restore_previous_version
        fail "$opt has no room for a copy of the database, so the previous version runs again"
    fi
    switch_slot "$slot"
    [ -z "$broker_changed" ] || systemctl try-restart mosquitto.service || true
    if ! systemctl start damsight-edge.service; then
        [ -n "$previous_slot" ] && restore_previous_version || fail "it did not start: see journalctl -u damsight-edge"
        fail "the new version did not start, so the previous one runs again: see journalctl -u damsight-edge"
    fi
    echo "The gateway is running."
else
    switch_slot "$slot"
    echo "Installed, and set to start at boot."
fi
rm -rf -- "$rollback"
