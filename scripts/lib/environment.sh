# shellcheck shell=bash
# Sourced first by every script: finds the checkout and the cache, and puts our tools on PATH.

checkout=$(realpath "$(dirname "${BASH_SOURCE[0]}")/../..")

# Not under $HOME: root's is closed to the unprivileged account that runs the server.
cache=${STREAM_EXT_CACHE:-/var/tmp/stream_ext-$EUID}
unpacked=$cache/debian

die() {
	echo "error: $*" >&2
	exit 1
}

umask 022
mkdir -p "$cache"
[[ -O $cache && ! -L $cache ]] || die "$cache is not your own directory: set STREAM_EXT_CACHE"

# An outer make's options are not meant for the builds that we start.
unset MAKEFLAGS MFLAGS MAKELEVEL

# Debian's Python modules belong to Debian's python3, so /usr/bin goes before any other.
export PATH=$unpacked/usr/bin:/usr/bin:$PATH
export PYTHONPATH=$checkout/test:$unpacked/usr/lib/python3/dist-packages

# shellcheck source=scripts/lib/packages.sh
source "$checkout/scripts/lib/packages.sh"
# shellcheck source=scripts/lib/sanitizers.sh
source "$checkout/scripts/lib/sanitizers.sh"
# shellcheck source=scripts/lib/server.sh
source "$checkout/scripts/lib/server.sh"
