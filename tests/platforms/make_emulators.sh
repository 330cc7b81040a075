#!/usr/bin/env bash
# Usage: make_emulators.sh FOLDER PYTHON
# Unpacks QEMU, Debian's arm64 Python and the project's aarch64 wheels into FOLDER. It needs apt's sources but
# not root, and installs nothing in the system. PYTHON is this machine's, with pip.
# FOLDER/arm-python then runs an emulated Python, on the processor that QEMU_CPU names.
set -euo pipefail
mkdir -p "$1"
folder=$(realpath "$1")
python=$2

# unpack ARCHITECTURE ROOT PACKAGE...
unpack() {
    local state=$folder/apt-$1 package
    local apt=(
        apt-get -qq -o APT::Architecture="$1" -o APT::Architectures="$1" -o APT::Sandbox::User="$(id -un)"
        -o Dir::State="$state" -o Dir::State::status="$state/status" -o Dir::Cache="$state"
    )
    mkdir -p "$state"/{lists,archives}/partial "$2"
    touch "$state/status"
    # A third party's source may have no list for this architecture. If Debian's has none, `install` says so.
    "${apt[@]}" update || true
    "${apt[@]}" install --yes --download-only --no-install-recommends "${@:3}"
    for package in "$state"/archives/*.deb; do
        dpkg-deb --extract "$package" "$2"
    done
    rm -r "$state"
}

unpack "$(dpkg --print-architecture)" "$folder/qemu" qemu-user-static
unpack arm64 "$folder/arm" python3 libstdc++6
[ -e "$folder/arm/lib" ] || ln -s usr/lib "$folder/arm/lib"
interpreter=$(readlink "$folder/arm/usr/bin/python3")

mapfile -t requirements < <("$python" -c '
import tomllib
print(*tomllib.load(open("pyproject.toml", "rb"))["project"]["dependencies"], sep="\n")')
"$python" -m pip install -q --upgrade --only-binary :all: --python-version "${interpreter#python}" \
    --platform manylinux_2_28_aarch64 --platform manylinux_2_27_aarch64 --platform manylinux2014_aarch64 \
    --target "$folder/arm/usr/lib/python3/dist-packages" "${requirements[@]}" pytest pytest-timeout

# Debian leaves the bytecode to an install script. This serves if both Pythons have the same version.
"$python" -m compileall -qq "$folder/arm/usr/lib/$interpreter" || true

# With -0, sys.executable is this script, so child processes are emulated too.
cat >"$folder/arm-python" <<SCRIPT
#!/bin/sh
export PYTHONHOME="$folder/arm/usr"
exec "$folder/qemu/usr/bin/qemu-aarch64-static" -L "$folder/arm" -0 "\$0" "$folder/arm/usr/bin/$interpreter" "\$@"
SCRIPT
chmod +x "$folder/arm-python"
