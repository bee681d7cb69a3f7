# Sourced by the scripts here and by .ci/run, from the repository's root.
# shellcheck shell=bash

# Debian keeps nginx and pgbouncer in sbin.
export PATH="$PATH:/usr/sbin"

step() { printf '\n==> %s\n' "$*" >&2; }

have() { command -v "$1" >/dev/null; }

# folders_with NAME prints each of the project's folders that holds that file.
folders_with() {
  find . \( -name node_modules -o -name target -o -name .git \) -prune -o -name "$1" -exec dirname {} \; | sort
}

# npm_run SCRIPT runs it in every npm package that defines it.
npm_run() {
  local dir
  for dir in $(folders_with package-lock.json); do
    step "npm run $1 in $dir"
    (cd "$dir" && npm run --if-present "$1")
  done
}

# Where the scripts keep what they build or install.
cache=${XDG_CACHE_HOME:-$HOME/.cache}/postern
new_nginx=$cache/nginx/sbin/nginx

# The commit of the latest release. The upgrade tests start from it, and the API checks compare with it.
release=51dbe17f5fd4b7f9153e28e07f5a1864d116f0a3

# unpack_release DIR writes the release's files into that directory.
unpack_release() {
  if ! git cat-file -e "$release^{commit}" 2>/dev/null; then
    echo "The release, commit $release, is not in this checkout's history." >&2
    echo "Use a full clone. In a shallow one, run: git fetch --unshallow" >&2
    return 1
  fi
  git archive "$release" | tar -x -C "$1"
}
