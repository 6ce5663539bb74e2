# shellcheck shell=bash disable=SC2154  # environment.sh sets the directories
# Gives each checkout its own copy of the server, so that installing needs no privileges and
# disturbs nobody. PostgreSQL finds its files relative to its programs, so a copy just works.

# need_private_server: sets STREAM_EXT_BINDIR and PG_CONFIG to the copy, and server to its root.
need_private_server() {
	# The server's headers include those of ICU and Kerberos.
	need_packages gcc libc6-dev make postgresql-15 postgresql-server-dev-15 libicu-dev libkrb5-dev

	server=$cache/servers/$(basename "$checkout")-$(sha256sum <<<"$checkout" | cut -c 1-12)
	export STREAM_EXT_BINDIR=$server/usr/lib/postgresql/15/bin
	export PG_CONFIG=$STREAM_EXT_BINDIR/pg_config

	mkdir -p "$cache/servers"
	(
		flock 9
		[[ $(cat "$server/versions" 2>/dev/null) == "$(server_versions)" ]] || copy_server
	) 9>"$server.lock"
}

# Changes when a package is upgraded, which makes the copy stale.
server_versions() {
	stat --format='%n %Y' {"$unpacked",}/usr/{lib/postgresql/15/bin,include/postgresql/15} \
		2>/dev/null || true
}

copy_server() {
	local root directory
	rm -rf "$server"
	mkdir "$server"
	# Some of the server's packages may be installed and others unpacked.
	for root in "" "$unpacked"; do
		for directory in usr/{lib,share}/postgresql/15 usr/include/postgresql; do
			[[ -d $root/$directory ]] || continue
			tar --create --directory="$root/" --exclude=bitcode --exclude='stream_ext*' "$directory" |
				tar --extract --directory="$server"
		done
	done
	server_versions >"$server/versions"
}
