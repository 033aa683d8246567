# shellcheck shell=bash
# Sourced by demo, playground and test-libraries: a control plane with the CRDs and a controller,
# in a scratch folder. Everything listens on 127.0.0.1 and is removed when the script ends. The
# user's own kubeconfig is neither read nor changed.

# shellcheck source=scripts/lib.sh
source "$(dirname "${BASH_SOURCE[0]}")/lib.sh"

patience=180 started=''

# start NAME COMMAND...: runs COMMAND until the script ends, with its output in NAME.log.
start() {
  local name=$1
  shift
  "$@" >"$work/$name.log" 2>&1 &
  started="$! $started"
}

# await NAME CHECK...: polls CHECK for as long as NAME, the last thing started, is running.
await() {
  local name=$1 deadline=$((SECONDS + patience))
  shift
  until "$@"; do
    if ! kill -0 "${started%% *}" 2>/dev/null || ((SECONDS > deadline)); then
      tail -n 20 "$work/$name.log" >&2
      die "the $name did not start"
    fi
    sleep 0.1
  done
}

# Cargo names hundreds of crates. A terminal gets them on one line, and a log not at all.
condense_progress() {
  local line erase=''
  [[ ! -t 2 ]] || erase=$'\r\033[K'
  while IFS= read -r line; do
    case $line in
      *' Compiling '* | *' Download'*) [[ -z $erase ]] || printf %s "$erase${line:0:70}" ;;
      *) echo "$erase$line" ;;
    esac
  done >&2
}

# Prints the binary's path. With an example among its targets, cargo gives each dependency the
# features that the tests give it, so that scripts/test compiles none again.
build() {
  need cargo
  say "building shardmap; the first build takes several minutes"
  cd "$root" || exit
  cargo build --locked --bin shardmap --example embed --message-format json-render-diagnostics \
    2> >(condense_progress) | sed -n 's|.*"executable":"\([^"]*/shardmap\)".*|\1|p'
}

close_sandbox() {
  trap '' TERM INT HUP
  for pid in $started; do
    { kill "$pid" && wait "$pid"; } 2>/dev/null || true
  done
  rm -rf "$work"
}

# Leaves the script in the scratch folder $work, with shardmap and kubectl on PATH.
open_sandbox() {
  local binary
  need openssl curl
  need_control_plane
  binary=${SHARDMAP:-$(build)}

  work=$(mktemp -d "${TMPDIR:-/tmp}/shardmap-${0##*/}.XXXXXX")
  trap close_sandbox EXIT
  trap 'exit 130' TERM INT HUP
  mkdir "$work/bin"
  ln -s "$(cd "$(dirname "$binary")" && pwd)/${binary##*/}" "$work/bin/shardmap"
  ln -s shardmap "$work/bin/kubectl-shardmap"
  ln -s "$KUBEBUILDER_ASSETS/kubectl" "$work/bin/kubectl"
  export PATH=$work/bin:$PATH KUBECONFIG=$work/cluster/kubeconfig KUBECACHEDIR=$work/kube-cache
  export NO_PROXY=127.0.0.1 no_proxy=127.0.0.1

  say "starting etcd, kube-apiserver and the controller"
  start control-plane "$root/scripts/control-plane" "$KUBEBUILDER_ASSETS" "$work/cluster"
  await control-plane test -f "$KUBECONFIG"
  shardmap crd | kubectl apply --server-side -f - >/dev/null
  kubectl wait --for=condition=Established crd --all --timeout="${patience}s" >/dev/null
  start controller shardmap controller
  cd "$work" || exit
}
