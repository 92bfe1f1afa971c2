# shellcheck shell=bash
# Functions that find or install what the other scripts need. The README lists what they change.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
tools=${SANDLOT_CACHE_DIR:-${XDG_CACHE_HOME:-$HOME/.cache}/sandlot}

say() { echo "set-up: $*" >&2; }
fail() { echo "error: $*" >&2; exit 1; }
has() { command -v "$1" >/dev/null; }
has_target() { [ -d "$(rustc --print target-libdir --target "$1" 2>/dev/null)" ]; }

# Installs conda-forge's packages in a folder of $tools, or fails with some advice if there is no conda.
conda_install() {
    local folder=$tools/$1 advice=$2 conda
    shift 2
    conda=$(command -v micromamba || command -v mamba || command -v conda) || fail "$advice"
    say "installing conda-forge's $* in $folder"
    "$conda" create -y -q -p "$folder" --override-channels -c conda-forge "$@" >&2
}

# Puts a Rust that builds for WebAssembly on PATH, and sets `wasm_target`.
need_rust() {
    has cargo || PATH=$PATH:$HOME/.cargo/bin
    wasm_target=wasm32-wasip2
    has_target $wasm_target && return
    if [ ! -x "$tools/rust/bin/cargo" ]; then
        if has rustup; then
            say "adding the target $wasm_target with rustup"
            rustup target add $wasm_target >&2 && return
        fi
        conda_install rust "install Rust 1.95 or later from https://rustup.rs, and run \`rustup target add $wasm_target\`" \
            rust=1.96.0 rust-std-wasm32-unknown-unknown=1.96.0
    fi
    wasm_target=wasm32-unknown-unknown
    export PATH=$tools/rust/bin:$PATH
}

# Prints the folder that Cargo builds in.
target_dir() {
    cargo metadata --manifest-path "$root/Cargo.toml" --format-version 1 --no-deps --locked | sed 's/.*"target_directory":"\([^"]*\)".*/\1/'
}

# Prepares a build for another machine. It adds Rust's standard library, and shares the folder in which build.rs compiles
# the plugins with the ordinary build, since WebAssembly is the same for every machine.
need_target() {
    if ! has_target "$1"; then
        has rustup || fail "install Rust's target $1, which needs rustup"
        say "adding the target $1 with rustup"
        rustup target add "$1" >&2
    fi
    local target
    target=$(target_dir)
    mkdir -p "$target/release/plugins" "$target/$1/release"
    [ -e "$target/$1/release/plugins" ] || ln -s ../../release/plugins "$target/$1/release/plugins"
}

# Installs Debian packages for some purpose, or says that the user must.
apt_install() {
    local purpose=$1 sudo=
    shift
    has apt-get || { say "install $purpose, which on Debian is: $*"; return; }
    [ "$(id -u)" = 0 ] || sudo=sudo
    say "installing $purpose with apt-get"
    $sudo apt-get update -qq >&2
    $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq "$@" >&2
}

# The tests run shaders on whichever adapter there is, and fail without one.
need_vulkan() {
    [ "$(uname)" = Linux ] || return 0
    compgen -G '/usr/share/vulkan/icd.d/lvp_icd*' >/dev/null && /sbin/ldconfig -p | grep 'libvulkan\.so\.1' >/dev/null && return
    apt_install "software Vulkan" mesa-vulkan-drivers libvulkan1
}

# The tests open the report in it.
need_browser() {
    has chromium-headless-shell || has chromium || apt_install "headless Chromium" chromium-headless-shell
}

# Puts Go 1.26 or later on PATH.
need_go() {
    [[ $(go version 2>/dev/null) =~ go1\.([0-9]+) ]] && [ "${BASH_REMATCH[1]}" -ge 26 ] && return
    if [ ! -x "$tools/go/bin/go" ]; then
        conda_install go "install Go 1.26 or later from https://go.dev/dl" go-nocgo=1.26.3
    fi
    export PATH=$tools/go/bin:$PATH
}

# Puts the compilers for plugins in C, C++, Go, Python and JavaScript on PATH, with the linters.
need_toolchains() {
    [ -n "${WASI_SDK_PATH:-}" ] ||
        printf '#include <new>\nint main() { delete new int; }\n' |
        clang++-19 --target=wasm32-wasi -fno-exceptions -xc++ - -o /dev/null 2>/dev/null ||
        apt_install "clang for WASI" clang-19 lld-19 wasi-libc libclang-rt-19-dev-wasm32 libc++-19-dev-wasm32 libc++abi-19-dev-wasm32
    need_go
    need_python tools .dev/requirements.txt
    has npm || fail "install Node.js 20 or later, with npm"
    if ! cmp -s "$root/.dev/package-lock.json" "$tools/node/installed.json"; then
        say "installing .dev/package.json in $tools/node"
        mkdir -p "$tools/node"
        cp "$root"/.dev/package{,-lock}.json "$tools/node"
        npm ci --silent --prefix "$tools/node" >&2
        cp "$root/.dev/package-lock.json" "$tools/node/installed.json"
    fi
    export PATH=$tools/node/node_modules/.bin:$PATH
}

# Puts a virtual environment with the packages of a requirements file on PATH.
need_python() {
    local venv=$tools/python-$1 wanted=$root/$2
    if ! cmp -s "$wanted" "$venv/installed.txt"; then
        say "installing $2 in $venv"
        python3 -m venv "$venv"
        "$venv/bin/pip" install --quiet --disable-pip-version-check -r "$wanted" >&2
        cp "$wanted" "$venv/installed.txt"
    fi
    export PATH=$venv/bin:$PATH
}
