# shellcheck shell=bash
# Building, for the scripts. Source it from the top of the repository.

# Debian's python3-* packages belong to this interpreter, whatever is first on the PATH.
# shellcheck disable=SC2034
readonly PYTHON=/usr/bin/python3

# nginx is in sbin, which an ordinary user's PATH lacks.
PATH=$PATH:/usr/sbin:/sbin

# quietly COMMAND...: shows the output only if the command fails.
quietly() {
    local output
    output=$("$@" 2>&1) && return
    printf '%s\n' "$output" >&2
    return 1
}

# Prints the name of a new folder that other users can enter, which the checkout may not be.
public_folder() {
    local folder
    folder=$(mktemp -d /tmp/keyward-XXXXXX) && chmod 755 "$folder" && echo "$folder"
}

# build_and_install FOLDER [MESON OPTIONS]: builds in FOLDER/build and installs in FOLDER/prefix.
build_and_install() (
    folder=$1
    shift
    umask 022
    quietly meson setup "$folder/build" --prefix "$folder/prefix" "$@" &&
        quietly ninja -C "$folder/build" &&
        quietly meson install -C "$folder/build" --no-rebuild
)
