# Sourced by the scripts here and by .ci/run, from the repository's root.
# shellcheck shell=bash

# Debian keeps nginx and pgbouncer in sbin.
export PATH="$PATH:/usr/sbin"

step() { printf '\n==> %s\n' "$*" >&2; }

have() { command -v "$1" >/dev/null; }

# folders_with NAME prints each of the project's folders that holds that file.
folders_with() {
  find . \( -name node_modules -o -name target -o -name .git -o -name .venv \) -prune -o -name "$1" -exec dirname {} \; | sort
}

# npm_run SCRIPT runs it in every npm package that defines it.
npm_run() {
  local dir
  for dir in $(folders_with package-lock.json); do
    step "npm run $1 in $dir"
    (cd "$dir" && npm run --if-present "$1")
  done
}

# use_jdk points JAVA_HOME and PATH at a JDK of Java 17 or later, and fails if there is none.
# The java on the PATH may be older than that, or come without a compiler.
use_jdk() {
  local javac properties version
  for javac in ${JAVA_HOME:+"$JAVA_HOME/bin/javac"} javac /usr/lib/jvm/*/bin/javac "${HOMEBREW_PREFIX:-/opt/homebrew}"/opt/openjdk*/bin/javac; do
    properties=$("$javac" -J-XshowSettings:properties -version 2>&1) || continue
    version=$(sed -n 's/^ *java.specification.version = \([0-9]*\).*/\1/p' <<<"$properties")
    if [ "${version:-0}" -ge 17 ]; then
      JAVA_HOME=$(sed -n 's/^ *java.home = //p' <<<"$properties")
      export JAVA_HOME PATH=$JAVA_HOME/bin:$PATH
      return
    fi
  done
  return 1
}

# find_python prints a Python of 3.11 or later that can make a virtual environment, and fails if there is none.
find_python() {
  local python
  for python in python3 /usr/bin/python3 python3.{14,13,12,11}; do
    if "$python" -c 'import ensurepip, sys, venv; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
      echo "$python"
      return
    fi
  done
  return 1
}

# Where the scripts keep what they build or install.
cache=${XDG_CACHE_HOME:-$HOME/.cache}/postern
new_nginx=$cache/nginx/sbin/nginx
venv=$cache/python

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
