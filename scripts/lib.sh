# Sourced by the scripts here and by .ci/run, from the repository's root.
# shellcheck shell=bash

# Debian keeps nginx and pgbouncer in sbin.
export PATH="$PATH:/usr/sbin"

step() { printf '\n==> %s\n' "$*" >&2; }

have() { command -v "$1" >/dev/null; }

# folders_with NAME prints each of the project's folders that holds that file.
folders_with() {
  find . \( -name node_modules -o -name .git \) -prune -o -name "$1" -exec dirname {} \; | sort
}

# npm_run SCRIPT runs it in every npm package that defines it.
npm_run() {
  local dir
  for dir in $(folders_with package-lock.json); do
    step "npm run $1 in $dir"
    (cd "$dir" && npm run --if-present "$1")
  done
}
