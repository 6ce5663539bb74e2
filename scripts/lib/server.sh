# shellcheck shell=bash disable=SC2154  # environment.sh sets the directories
# Gives each checkout its own copy of the server, so that installing needs no privileges and
# disturbs nobody. PostgreSQL finds its files relative to its programs, so a copy just works.

# need_private_server: sets STREAM_EXT_BINDIR and PG_CONFIG to the copy, and server to its root.
# PG_MAJOR picks the version.
need_private_server() {
	local major=${PG_MAJOR:-15}
	[[ $major == 1[5-8] ]] || die "PG_MAJOR must be 15, 16, 17 or 18"
	need_packages gcc libc6-dev make

	server=$cache/servers/$(basename "$checkout")-$(sha256sum <<<"$checkout" | cut -c 1-12)
	server+=${SANITIZE:+-sanitized}
	mkdir -p "$cache/servers"
	if ((major == 15)); then
		need_debian_server
	else
		server+=-$major
		need_conda_server "$major"
	fi
	export STREAM_EXT_BINDIR PG_CONFIG=$STREAM_EXT_BINDIR/pg_config
}

# install_extension: builds for the private server and installs there.
install_extension() (
	flock 9
	local directory=$checkout
	# The checkout holds the objects of the usual build only.
	if [[ ${PG_MAJOR:-15} != 15 || -n ${SANITIZE:-} ]]; then
		directory=$server/build
		copy_sources "$directory"
	fi
	if [[ -n ${SANITIZE:-} ]]; then
		prepare_sanitized_build "$directory"
		preload_sanitizers
	fi
	make --silent --directory="$directory" --jobs="$(nproc)" install
) 9>"$server.lock"

# copy_sources DIRECTORY: keeps their times, so that only what has changed is built again.
copy_sources() (
	mkdir -p "$1"
	find "$1" \( -name '*.[ch]' -o -name '*.sql' \) -delete
	cd "$checkout" || exit
	find Makefile stream_ext.control sql src -type f ! -name '*.[od]' \
		-exec cp --parents --preserve=timestamps --target-directory="$1" {} +
)

# Debian 12 has only PostgreSQL 15.
need_conda_server() {
	STREAM_EXT_BINDIR=$server/bin
	# Its PGXS names conda's own compiler.
	export CUSTOM_CC=${CUSTOM_CC:-gcc}
	(
		flock 9
		[[ ! -e $server/ready ]] || exit 0
		rm -rf "$server"
		install_from_conda "$server" "postgresql=$1"
		# It was configured with an older glibc, whose header is now in locale.h, and a newer gcc.
		touch "$server/include/xlocale.h"
		sed -i 's/-Wmissing-variable-declarations//' "$server/lib/pgxs/src/Makefile.global"
		touch "$server/ready"
	) 9>"$server.lock"
}

need_debian_server() {
	# The server's headers include those of ICU and Kerberos.
	need_packages postgresql-15 postgresql-server-dev-15 libicu-dev libkrb5-dev
	STREAM_EXT_BINDIR=$server/usr/lib/postgresql/15/bin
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
