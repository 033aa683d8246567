# shellcheck shell=bash
# Sourced by the other scripts: where the checkout is, and how missing tools are installed.
# Nothing is installed outside $cache, and nothing needs root.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
cache=${SHARDMAP_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/shardmap}
PATH=$cache/bin:$PATH
# The last release. Upgrades from it, and programs written against it, must keep working.
release=5818ec1

say() { echo "${0##*/}: $*" >&2; }
die() { say "$@"; exit 1; }
have() { command -v "$1" >/dev/null; }

# conda_env NAME PACKAGE...: prints the bin folder of a cached conda-forge environment.
conda_env() {
  local prefix=$cache/conda/$1
  shift
  if [[ $(cat "$prefix/.packages" 2>/dev/null) != "$*" ]]; then
    say "installing $* in $prefix"
    rm -rf "$prefix"
    micromamba create --yes --quiet --prefix "$prefix" --channel conda-forge "$@" >&2 || return
    echo "$*" >"$prefix/.packages"
  fi
  echo "$prefix/bin"
}

# from_conda PROGRAM PACKAGE. Links the one program: the environment's Python and OpenSSL
# must not shadow the user's.
from_conda() {
  local bin
  bin=$(conda_env "${2%%=*}" "$2") && [[ -x $bin/$1 ]] && ln -sf "$bin/$1" "$cache/bin/$1"
}

# unpack_debs FOLDER ARGUMENTS OF apt-get install: unpacks packages and what they lack, because
# installing a server's package would start that server.
unpack_debs() {
  local prefix=$1
  shift
  local apt=(apt-get -qq -o "Dir::State::Lists=$cache/apt/lists" -o "Dir::Cache=$prefix"
    -o Debug::NoLocking=true -o "APT::Sandbox::User=$(id -un)" -o Acquire::Retries=3)
  say "unpacking Debian packages in $prefix"
  mkdir -p "$cache/apt/lists/partial" "$prefix/archives/partial"
  # One unreachable source fails the update, though the package may come from another.
  "${apt[@]}" update >"$prefix/update.log" 2>&1 || true
  "${apt[@]}" install --download-only --reinstall --no-install-recommends "$@" >&2 || return
  find "$prefix/archives" -name '*.deb' -exec dpkg-deb --extract {} "$prefix" \;
}

# from_apt PROGRAM PACKAGE
from_apt() {
  local prefix=$cache/apt/$2 program
  unpack_debs "$prefix" "$2" || return
  for program in "$prefix"/usr/{bin,sbin}/"$1"{,5.4,.default}; do
    [[ -x $program ]] || continue
    printf '#!/usr/bin/env bash\nLD_LIBRARY_PATH=%q exec %q "$@"\n' \
      "$prefix/usr/lib/$(uname -m)-linux-gnu" "$program" >"$cache/bin/$1"
    chmod +x "$cache/bin/$1"
    return
  done
  return 1
}

# A program's package in conda-forge, Debian and Homebrew; "-" where there is none.
packages_of() {
  case $1 in
    actionlint) echo actionlint - actionlint ;;
    biome) echo biome - biome ;;
    buf) echo buf - buf ;;
    cppcheck) echo cppcheck - cppcheck ;;
    gofmt) echo - golang-go go ;;
    helm) echo kubernetes-helm=4 - helm ;;
    initdb) echo postgresql=18 - postgresql@18 ;;
    kind) echo kubernetes-kind - kind ;;
    lua) echo lua lua5.4 lua ;;
    nutcracker) echo - nutcracker nutcracker ;;
    php) echo - php-cli php ;;
    prometheus | promtool) echo - prometheus prometheus ;;
    redis-cli | redis-benchmark) echo redis-server redis-tools redis ;;
    ruby) echo - ruby ruby ;;
    selene) echo selene - selene ;;
    shellcheck) echo shellcheck shellcheck shellcheck ;;
    valkey-server | valkey-cli) echo valkey-server=9 valkey-server valkey ;;
    *) echo - - - ;;
  esac
}

# need PROGRAM...: puts each on PATH, or exits with a list of those it could not install.
need() {
  local program conda debian brew missing=''
  mkdir -p "$cache/bin"
  for program; do
    have "$program" && continue
    read -r conda debian brew <<<"$(packages_of "$program")"
    [[ $conda != - ]] && have micromamba && from_conda "$program" "$conda" && continue
    [[ $debian != - ]] && have apt-get && from_apt "$program" "$debian" && continue
    missing+=$'\n'"  $program (conda-forge: $conda, Debian: $debian, Homebrew: $brew)"
  done
  [[ -z $missing ]] ||
    die "could not install these; put them on PATH, or install micromamba and run this again:$missing"
}

# need_chromium: Debian's, whose own launcher and font settings work only where apt would put them.
need_chromium() {
  local prefix=$cache/apt/chromium libraries
  have chromium && return
  { have apt-get && unpack_debs "$prefix" chromium fonts-dejavu-core; } ||
    die "could not install chromium; put it on PATH"
  libraries=$prefix/usr/lib/$(uname -m)-linux-gnu
  echo "<fontconfig><dir>$prefix/usr/share/fonts</dir><cachedir>$prefix/fonts</cachedir></fontconfig>" >"$prefix/fonts.conf"
  mkdir -p "$cache/bin"
  printf '#!/usr/bin/env bash\nFONTCONFIG_FILE=%q LD_LIBRARY_PATH=%q exec %q "$@"\n' "$prefix/fonts.conf" \
    "$libraries:$libraries/pulseaudio:$prefix/lib/${libraries##*/}" "$prefix/usr/lib/chromium/chromium" >"$cache/bin/chromium"
  chmod +x "$cache/bin/chromium"
}

# need_crate PROGRAM VERSION: puts that version first on PATH, built from its crate. It is left
# unoptimized, which builds several times faster.
need_crate() {
  local prefix=$cache/crates/$1-$2
  if [[ ! -x $prefix/bin/$1 ]]; then
    say "building $1 $2 in $prefix"
    CARGO_PROFILE_DEV_DEBUG=false cargo install --quiet --locked --debug --root "$prefix" "$1@$2" >&2 ||
      die "cargo could not install $1 $2"
  fi
  PATH=$prefix/bin:$PATH
}

# unpack_release FOLDER: replaces the folder with the last release's files. They are dated now, so
# that cargo takes no earlier build for theirs.
unpack_release() {
  git -C "$root" cat-file -e "$release^{commit}" ||
    die "commit $release is not in this clone; run: git fetch --unshallow"
  rm -rf "$1"
  mkdir -p "$1"
  git -C "$root" archive "$release" | tar -xm -C "$1"
}

# need_control_plane: exports KUBEBUILDER_ASSETS and makes sure that there is a kubectl on PATH.
need_control_plane() {
  KUBEBUILDER_ASSETS=$("$root/scripts/tools") || exit
  export KUBEBUILDER_ASSETS
  PATH=$PATH:$KUBEBUILDER_ASSETS
}

# need_python [VENV REQUIREMENTS]: puts a Python with those packages first on PATH; by default,
# with those of scripts/requirements.txt.
need_python() {
  local venv=${1:-$cache/venv} wanted=${2:-$root/scripts/requirements.txt}
  if ! cmp -s "$wanted" "$venv/requirements.txt"; then
    say "installing Python packages in $venv"
    python3 -m venv --clear "$venv" || die "Python 3 with its venv module is needed (Debian: python3-venv)"
    "$venv/bin/pip" install --quiet --requirement "$wanted" >&2 || die "pip could not install $wanted"
    cp "$wanted" "$venv/requirements.txt"
  fi
  PATH=$venv/bin:$PATH
}
