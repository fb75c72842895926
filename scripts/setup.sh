# Sourced by the other scripts: installs what is missing, and builds the wheel into .venv.
# shellcheck shell=bash
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

PROFILE=${TARFEED_PROFILE:-release}

# Cargo's tests and lints reuse the dependencies that were built for the wheel, most of which are slow to
# build. Our own crates still get their overflow checks and assertions.
SHARED_BUILD=(--profile "$PROFILE")
for crate in tarfeed tarfeed-{base,cli,fuse,gpu,jpeg,media,remote,shards}; do
  for setting in opt-level=0 debug-assertions=true overflow-checks=true; do
    SHARED_BUILD+=(--config "profile.release.package.$crate.$setting")
  done
done
# Their tests work through thousands of pictures.
SHARED_BUILD+=(--config profile.release.package.tarfeed-jpeg.opt-level=2)
SHARED_BUILD+=(--config profile.release.package.tarfeed-media.opt-level=1)

# Without bytecode, every process that a test starts would compile torch again.
unset PYTHONDONTWRITEBYTECODE

say() { printf '\n==> %s\n' "$*" >&2; }

# Takes further programs, each of which is named as its package.
install_system_packages() {
  local missing=() sudo=() program
  command -v cargo >/dev/null || { say "cargo was not found; install Rust 1.88 or later with rustup"; exit 1; }
  command -v cmake >/dev/null || missing+=(cmake)
  command -v nasm >/dev/null || [[ $(uname -m) != x86_64 ]] || missing+=(nasm)
  { command -v c++ && command -v make; } >/dev/null || missing+=(build-essential)
  command -v fusermount3 >/dev/null || missing+=(fuse3)
  for program; do command -v "$program" >/dev/null || missing+=("$program"); done
  python3 -c 'import ensurepip' 2>/dev/null || missing+=(python3-venv)
  ((${#missing[@]})) || return 0
  command -v apt-get >/dev/null || { say "please install: ${missing[*]}"; exit 1; }
  say "installing with apt-get: ${missing[*]}"
  ((EUID == 0)) || sudo=(sudo)
  "${sudo[@]}" apt-get update -qq
  "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq "${missing[@]}"
}

# Takes the name of a dependency group in pyproject.toml.
install_python_packages() {
  if [[ ! -x .venv/bin/uv ]]; then
    say "making a virtual environment in .venv"
    python3 -m venv .venv
    .venv/bin/pip install --quiet uv
  fi
  export VIRTUAL_ENV=$PWD/.venv PATH=$PWD/.venv/bin:$PATH
  say "installing the Python packages of the $1 group into .venv, if they are missing"
  uv pip install --quiet --group "$1"
}

# SeaweedFS checks signatures as S3 does. moto does not, so a test or two are skipped with it.
install_s3_server() {
  if [[ -x .venv/seaweedfs/bin/weed || -x .venv/bin/moto_server ]] || command -v weed >/dev/null; then return; fi
  say "installing an S3 server for the tests into .venv"
  { command -v micromamba >/dev/null && micromamba create -y -q -p "$PWD/.venv/seaweedfs" -c conda-forge seaweedfs; } ||
    uv pip install --quiet 'moto[s3]' flask flask-cors
}

install_wheel() {
  say "building the wheel into dist/, which takes a few minutes the first time"
  rm -f dist/tarfeed-*.whl
  maturin build --profile "$PROFILE" --out dist
  uv pip install --quiet --compile-bytecode --no-deps --reinstall dist/tarfeed-*.whl
}
