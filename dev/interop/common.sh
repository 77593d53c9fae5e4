# Shared functions of the `run` scripts. They source it from the project's root.

# install_python DIRECTORY CACHE: Callgate and DIRECTORY/requirements.txt in CACHE/venv, again when either changes.
install_python() {
  local stamp=$2/venv/installed
  cat pyproject.toml "$1/requirements.txt" | cmp -s - "$stamp" && return
  "${UV:-uv}" venv --quiet --clear "$2/venv"
  "${UV:-uv}" pip install --quiet --python "$2/venv" --editable '.[image]' --group test --requirements "$1/requirements.txt"
  cat pyproject.toml "$1/requirements.txt" >"$stamp"
}

# install_node DIRECTORY CACHE: Node.js on PATH, and DIRECTORY/package.json in CACHE/node_modules, again when it changes.
install_node() {
  PATH=$2/node/bin:$PATH
  if ! node -e 'process.exit(parseInt(process.versions.node) < 26 ? 1 : 0)' 2>/dev/null; then
    install_conda "$2/node" nodejs=26 "Node.js 26 or later"
    hash -r
  fi
  cmp -s "$1/package.json" "$2/installed.json" && return
  cp "$1/package.json" "$2"
  npm install --prefix "$2" --ignore-scripts --no-audit --no-fund
  cp "$1/package.json" "$2/installed.json"
}

# install_conda PREFIX PACKAGES NAME: spaces separate the packages.
install_conda() {
  if ! command -v micromamba >/dev/null; then
    echo "This needs $3 on PATH, or micromamba to install it." >&2
    exit 1
  fi
  local packages
  read -ra packages <<<"$2"
  micromamba create --quiet --yes --prefix "$1" --override-channels --channel conda-forge "${packages[@]}"
}

# run_offline [NAME=VALUE...] COMMAND...: with an empty home, none of the caller's keys, and on Linux only loopback.
run_offline() {
  local isolate=()
  if [[ $(uname) == Linux ]]; then
    isolate=(unshare --map-root-user --net sh -c 'PATH=$PATH:/usr/sbin:/sbin ip link set lo up && exec "$@"' sh)
  fi
  empty_home=$(mktemp -d)
  trap 'rm -rf "$empty_home"' EXIT
  ${isolate[@]+"${isolate[@]}"} env -i PATH="$PATH" HOME="$empty_home" TERM="${TERM:-dumb}" DO_NOT_TRACK=1 "$@"
}
