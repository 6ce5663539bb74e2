# shellcheck shell=bash disable=SC2154  # environment.sh sets the directories
# Provides the programs that the scripts need, with or without the right to install them.

# need_packages PACKAGE...: makes these Debian packages usable.
need_packages() {
	local package missing=()
	for package; do
		have_package "$package" || missing+=("$package")
	done
	if ((${#missing[@]} > 0)); then
		command -v apt-get >/dev/null || die "this needs Debian's packages ${missing[*]}"
		echo "Installing ${missing[*]}" >&2
		(
			flock 9
			if ((EUID == 0)); then
				install_packages env "${missing[@]}"
			elif can_sudo; then
				install_packages sudo "${missing[@]}"
			else
				unpack_packages "${missing[@]}"
			fi
		) >&2 9>"$cache/packages.lock"
	fi
	[[ ! -d $unpacked ]] || use_unpacked_libraries
}

# need_ruff: fails if there is no ruff and no micromamba to get it with. Debian 12 has none.
need_ruff() {
	PATH=$PATH:$cache/ruff/bin
	command -v ruff >/dev/null && return
	if ! command -v micromamba >/dev/null; then
		echo "Skipping ruff: neither it nor micromamba is on PATH" >&2
		return 1
	fi
	install_from_conda "$cache/ruff" ruff
}

# install_from_conda PREFIX PACKAGE
install_from_conda() {
	command -v micromamba >/dev/null || die "$2 comes from conda-forge: put micromamba on PATH"
	echo "Installing $2" >&2
	micromamba create --quiet --yes --prefix "$1" --override-channels --channel conda-forge "$2" >&2 ||
		die "could not install $2"
}

have_package() {
	[[ -e $unpacked/.packages/$1 ]] ||
		[[ $(dpkg-query --show --showformat=' ${db:Status-Status}' "$1" 2>&1) == *" installed"* ]]
}

# Asks for a password only if someone is there to type it.
can_sudo() {
	command -v sudo >/dev/null && { sudo -n true 2>/dev/null || { [[ -t 0 ]] && sudo -v; }; }
}

# install_packages env|sudo PACKAGE...
install_packages() {
	local apt=("$1" DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300)
	"${apt[@]}" update
	"${apt[@]}" install --no-install-recommends "${@:2}" >/dev/null
}

# Unpacks the packages, and those dependencies that the system lacks, under the cache.
unpack_packages() {
	local state=$cache/apt package needed
	local apt=(apt-get -qq -o "Dir::State::Lists=$state/lists" -o "Dir::Cache=$state/cache")
	mkdir -p "$state/lists/partial" "$state/cache/archives/partial" "$unpacked/.packages"
	"${apt[@]}" update
	needed=$("${apt[@]}" --simulate install --no-install-recommends "$@" | awk '/^Inst/ { print $2 }')
	for package in $needed; do
		[[ ! -e $unpacked/.packages/$package ]] || continue
		(cd "$state" && "${apt[@]}" download "$package")
		dpkg -x "$state/$package"_*.deb "$unpacked"
		rm "$state/$package"_*.deb
	done
	repair_unpacked_paths
	for package in $needed; do
		touch "$unpacked/.packages/$package"
	done
}

# Packages name each other's files by their installed paths, and some of those are now elsewhere.
repair_unpacked_paths() {
	local link target
	while IFS= read -r link; do
		target=$(realpath -m "$link")
		target=${target#"$unpacked"}
		[[ ! -e $unpacked$target ]] || target=$unpacked$target
		[[ ! -e $target ]] || ln -sfn "$target" "$link"
	done < <(find "$unpacked" -xtype l)

	find "$unpacked" -path '*/usr/bin/*' -type f \( -name 'py*test*' -o -name mypy \) \
		-exec sed -i '1s|^#! */usr/bin/python3.*|#!/usr/bin/env python3|' {} +
	find "$unpacked" -type f -name libc.so \
		-exec sed -i -E "s| (/usr/lib/[^ ]*_nonshared.a)| $unpacked\1|" {} +
}

use_unpacked_libraries() {
	local triplet
	triplet=$(uname -m)-linux-gnu
	local libraries=$unpacked/usr/lib/$triplet:$unpacked/lib/$triplet:$unpacked/usr/lib
	[[ ${LIBRARY_PATH:-} != "$libraries"* ]] || return 0
	export LIBRARY_PATH=$libraries${LIBRARY_PATH:+:$LIBRARY_PATH}
	export LD_LIBRARY_PATH=$libraries${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
	export C_INCLUDE_PATH=$unpacked/usr/include:$unpacked/usr/include/$triplet
}
