EXTENSION = stream_ext
MODULE_big = stream_ext
PGFILEDESC = "stream_ext - continuous queries over streams"

OBJS = $(patsubst %.c,%.o,$(sort $(shell find src -name '*.c')))
DATA = $(wildcard sql/stream_ext--*.sql)
REGRESS = $(sort $(basename $(notdir $(filter-out $(DATA),$(wildcard sql/*.sql)))))
REGRESS_OPTS = --encoding=UTF8

PG_CPPFLAGS = -Isrc
# The sources declare variables where they are first used, as C99 allows.
PG_CFLAGS = -Wno-declaration-after-statement -MMD -MP
# Hidden symbols cannot clash with the server's or another extension's.
PG_CFLAGS += -fvisibility=hidden
PG_CPPFLAGS += -DPGDLLEXPORT='__attribute__((visibility("default")))'
EXTRA_CLEAN = $(OBJS:.o=.d)

# Bitcode would need clang, and the JIT has nothing here worth inlining.
override with_llvm = no

PG_CONFIG ?= $(firstword $(wildcard /usr/lib/postgresql/15/bin/pg_config) pg_config)

# These install what they lack, so they must work before there is a PGXS to include.
SELF_CONTAINED = test sanitize demo bench soak lint format dist deb

ifneq ($(filter-out $(SELF_CONTAINED),$(or $(MAKECMDGOALS),all)),)
PGXS := $(shell $(PG_CONFIG) --pgxs)
ifeq ($(wildcard $(PGXS)),)
$(error PGXS not found: install the server's development package, or set PG_CONFIG)
endif
include $(PGXS)
-include $(OBJS:.o=.d)
$(OBJS): Makefile
endif

.PHONY: $(SELF_CONTAINED)

test:
	@scripts/with-server python3 scripts/run_tests.py

sanitize:
	@SANITIZE=1 scripts/with-server python3 scripts/run_tests.py pg_regress pytest

demo:
	@scripts/with-server python3 docs/examples/congestion.py

bench:
	@scripts/with-server python3 -m bench $(ARGS)

soak:
	@scripts/with-server python3 -m stress.soak $(ARGS)

lint:
	@scripts/lint $(ARGS)

format:
	@scripts/format

dist:
	@scripts/package pgxn

deb:
	@PG_CONFIG=$(PG_CONFIG) scripts/package deb
