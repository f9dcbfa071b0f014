#!/usr/bin/env bash
# Runs the Linux binaries of `cargo xtask dist` as an ordinary user, each in a root file system that
# holds nothing else. It needs root, for chroot, and a PostgreSQL URL whose host is 127.0.0.1.
set -euo pipefail
dist=${1:?usage: try.sh DIST-FOLDER URL}
url=${2:?usage: try.sh DIST-FOLDER URL}
roots=$(mktemp -d)
trap 'rm -rf "$roots"' EXIT

# expect CODE TEXT ARGUMENT...: dblock in $root must exit with CODE, and print TEXT.
expect() {
    local code=$1 text=$2 status=0 output
    shift 2
    output=$(env -i "$(command -v chroot)" --userspec=65534:65534 --groups=65534 "$root" /dblock "$@" 2>&1) ||
        status=$?
    if [[ $status != "$code" || $output != *"$text"* ]]; then
        printf '%s: dblock %s gave %s, and should give %s and "%s":\n%s\n' \
            "$build" "$1" "$status" "$code" "$text" "$output" >&2
        exit 1
    fi
}

make_root() {
    build=$(uname -m)-linux-$1
    root=$roots/$1
    install -D "$dist/$build/dblock" "$root/dblock"
    chmod 755 "$root"
}

add_libraries_of() {
    ldd "$1" | grep -o '/[^ ]*' | xargs cp --dereference --parents --target-directory "$root"
}

takes_locks() {
    expect 0 'dblock ' run --url "$url" -- /dblock --version
    expect 75 'busy' run --url "$url" -- /dblock run --url "$url" --no-wait -- /dblock --version
    expect 0 'dblock ' run --url "$url" --lock other -- /dblock --version
    # A container's engine puts this file there.
    install -d "$root/etc"
    echo '127.0.0.1 db.test' >"$root/etc/hosts"
    expect 0 '"owner": "65534@' run --url "${url/127.0.0.1/db.test}" -- /dblock status --json --url "$url"
    install -d -o 65534 "$root/data"
    expect 0 'dblock ' run --url sqlite:/data/a.db -- /dblock --version
}

(cd "$dist" && sha256sum --quiet --check SHA256SUMS)
for archive in "$dist"/*.tar.gz; do
    owners=$(tar --numeric-owner -tvzf "$archive" | awk '{ print $2 }' | sort --unique)
    [[ $owners == 0/0 ]] || { echo "$archive has files of $owners" >&2 && exit 1; }
done

make_root static
takes_locks
expect 78 'linux-gnu' status --url oracle://user:secret@127.0.0.1:1/service
# Given a shell, it runs a script that has no `#!` line, as glibc would.
echo 'exit 3' >"$root/script"
chmod 755 "$root/script"
install -D /bin/sh "$root/bin/sh"
add_libraries_of /bin/sh
expect 3 '' run --url "$url" -- /script

make_root gnu
add_libraries_of "$root/dblock"
takes_locks
expect 69 'Oracle Client' status --url oracle://user:secret@127.0.0.1:1/service
newest=$(objdump --dynamic-syms "$root/dblock" | grep -o 'GLIBC_[0-9.]*' | sort --version-sort | tail -n 1)
[[ $newest == GLIBC_2.17 ]] || { echo "$build needs $newest" >&2 && exit 1; }

echo 'Both binaries work.'
