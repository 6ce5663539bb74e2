# shellcheck shell=bash disable=SC2154  # environment.sh and server.sh set the directories
# With SANITIZE=1, the extension is built with AddressSanitizer and UBSan for a server of its own.

# prepare_sanitized_build DIRECTORY: adds the allocator to a copy of the sources, and sets flags.
prepare_sanitized_build() {
	local allocator=$checkout/test/sanitized_allocator.c
	cp --preserve=timestamps "$allocator" "$1/src"
	# PGXS adds these two variables to the flags of the compiler and of the linker.
	export COPT="-g -fsanitize=address,undefined -fno-sanitize-recover=all -U_FORTIFY_SOURCE"
	SHLIB_LINK=$(sed -nE 's/^WRAP(_PALLOC\(|\([^,]*, )(\w+).*/-Wl,--wrap=\2/p' "$allocator" | xargs)
	# As a shared library beside AddressSanitizer's, UBSan ignores its log_path.
	export SHLIB_LINK+=" -static-libubsan -Wl,--exclude-libs,ALL"
}

# The server is not instrumented, so it must load the runtime first, whichever program starts it.
preload_sanitizers() {
	local postgres=$STREAM_EXT_BINDIR/postgres
	[[ ! -e $postgres.real ]] || return 0
	# Left to start at the first malloc(), the runtime does so inside newlocale() and deadlocks.
	gcc -shared -fsanitize=address -Wl,-z,initfirst -x c /dev/null -o "$server/start_first.so"
	mv "$postgres" "$postgres.real"
	cat >"$postgres" <<-SCRIPT
		#!/bin/bash
		[[ \$1 =~ ^--(boot|check|single)$ ]] ||
		    export LD_PRELOAD=$(gcc -print-file-name=libasan.so):$server/start_first.so
		exec -a "\$0" "\$0.real" "\$@"
	SCRIPT
	chmod +x "$postgres"
}

# run_sanitized COMMAND...: fails if any process made a report, even one that the command missed.
run_sanitized() {
	local reports status=0
	# The server may run under another account.
	reports=$(mktemp -d -p "$server")
	chmod 1777 "$reports"
	# The server leaves its memory to exit(), and measures its stack by the addresses of variables.
	local options=log_path=$reports/report:abort_on_error=1:print_stacktrace=1
	ASAN_OPTIONS=$options:handle_abort=1:detect_leaks=0:detect_stack_use_after_return=0 \
		UBSAN_OPTIONS=$options "$@" || status=$?
	if ! rmdir "$reports" 2>/dev/null; then
		head --lines=20 "$reports"/* >&2
		die "the sanitizers found faults: their reports are in $reports"
	fi
	return "$status"
}
