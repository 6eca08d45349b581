# shellcheck shell=bash
# What the check-* scripts share. Source it with their arguments, after setting `tests` to a file in
# tests/apps and `packages` to the Debian packages that it needs.
# shellcheck disable=SC2154

if [[ ${1:-} == -h || ${1:-} == --help ]]; then
    sed -n '2,/^set /s/^# \?//p' "$0"
    exit
fi
[[ -z ${KEYWARD_BUILD:-} ]] || KEYWARD_BUILD=$(realpath -e "$KEYWARD_BUILD")

cd "$(dirname "$0")/.." || exit
source scripts/lib/common.sh
source scripts/lib/packages/packages.sh
install_missing "${BUILD_PACKAGES[@]}" openssl python3-pytest python3-cryptography "${packages[@]}"

if [[ -z ${KEYWARD_BUILD:-} ]]; then
    work=$(public_folder)
    trap 'rm -rf "$work"' EXIT
    echo "Building Keyward"
    build_and_install "$work" -Dtests=disabled -Dsmm=disabled
    KEYWARD_BUILD=$work/build
fi

# CI makes a missing program a failure rather than a skip.
CI=1 KEYWARD_BUILD=$KEYWARD_BUILD "$PYTHON" -m pytest -v -s --tb=short "tests/apps/$tests" "$@"
