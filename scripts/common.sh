# shellcheck shell=bash disable=SC2034
# Helpers for the scripts in this directory. Sourcing it changes to the root of the checkout.
cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit
PATH="$PATH:$HOME/.cargo/bin:/usr/sbin:/sbin"
target=$(realpath -m "${CARGO_TARGET_DIR:-target}")
profile=${BROOD_PROFILE:-release}
binaries="$target/${profile/#dev/debug}"
brood="$binaries/brood"

print_step() {
    printf '\n==> %s\n' "$*" >&2
}

as_root() {
    if ((EUID == 0)); then "$@"; else sudo --preserve-env env "PATH=$PATH" "$@"; fi
}

# Each argument is PROGRAM:PACKAGE. Installs the packages whose program is missing.
install_missing() {
    local pair missing=()
    for pair; do
        command -v "${pair%:*}" >/dev/null || missing+=("${pair#*:}")
    done
    ((${#missing[@]})) || return 0
    print_step "Installing ${missing[*]}"
    # One unreachable apt source must not prevent installation from the others.
    as_root apt-get update -qq || true
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "${missing[@]}"
}

# Builds Brood. Arguments are passed to `cargo build`.
build() {
    install_missing cc:build-essential curl:curl
    if ! command -v cargo >/dev/null; then
        print_step "Installing Rust"
        curl --proto '=https' -sSf https://sh.rustup.rs | sh -s -- -y
    fi
    print_step "Building Brood (some minutes the first time)"
    cargo build --profile "$profile" --locked "$@"
}

set_up() {
    print_step "Setting up this machine"
    as_root "$brood" setup
}
