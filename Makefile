# Builds slmd and slmctl into $(BUILD). docs/development.md describes the targets.
BUILD ?= build
CFLAGS ?= -O2 -g
WERROR ?=
WARNINGS = -Wall -Wextra $(WERROR) -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wvla
# Contraction is off so that the source alone decides how a float sum is rounded.
ALL_CFLAGS = -std=c11 -fopenmp -ffp-contract=off -fno-math-errno $(WARNINGS) $(CFLAGS)
ALL_CPPFLAGS = -D_GNU_SOURCE -Iengine -I. $(CPPFLAGS)
ENGINE_LIBS = -lpcre2-8 -lutf8proc -ljansson -lm
DAEMON_LIBS = -lpaho-mqtt3as -lyaml -lsqlite3 -lcrypto $(ENGINE_LIBS)
SLMCTL_LIBS = -lcurl -lncursesw -ltinfo $(DAEMON_LIBS)
LINK = $(CC) $(ALL_CFLAGS) -Wl,--as-needed $(LDFLAGS) -o $@ $(filter %.o,$^) $(filter %.a,$^)

sources = $(sort $(shell find $(1) -name '*.c' 2>/dev/null))
objects = $(patsubst %.c,$(BUILD)/obj/%.o,$(1))

TESTS = $(patsubst %.c,$(BUILD)/%,$(sort $(wildcard tests/*/test_*.c)))
C_FILES = $(sort $(shell find engine daemon tools tests -name '*.[ch]'))
SANITIZE = -O1 -g -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer
# gcc 12's sanitizers fail at random where the kernel randomizes 32 bits of addresses.
FIXED_ADDRESSES = $(shell setarch -R true 2>/dev/null && echo setarch -R)
# For the targets that first install their packages and then build, on all cores unless -j was given.
SUBMAKE_FLAGS = --no-print-directory --silent $(if $(filter -j%,$(MAKEFLAGS)),,-j$(shell nproc))

all: $(BUILD)/slmd $(BUILD)/slmctl

$(BUILD)/obj/%.o: %.c
	@mkdir -p $(@D)
	$(CC) $(ALL_CPPFLAGS) $(ALL_CFLAGS) $(ISA_FLAGS) -MMD -MP -c -o $@ $<

$(BUILD)/libengine.a: $(call objects,$(call sources,engine))
$(BUILD)/libdaemon.a: $(call objects,$(filter-out daemon/main.c,$(call sources,daemon)))
$(BUILD)/libslmctl.a: $(call objects,$(filter-out tools/slmctl/main.c,$(call sources,tools/slmctl)))
$(BUILD)/libsupport.a: $(call objects,$(call sources,tests/support))
$(BUILD)/%.a:
	@mkdir -p $(@D)
	rm -f $@ && $(AR) rcs $@ $^

$(BUILD)/slmd: $(call objects,daemon/main.c) $(BUILD)/libdaemon.a $(BUILD)/libengine.a
	$(LINK) $(DAEMON_LIBS)

$(BUILD)/slmctl: $(call objects,$(call sources,tools/slmctl)) $(BUILD)/libdaemon.a $(BUILD)/libengine.a
	$(LINK) $(SLMCTL_LIBS)

$(BUILD)/synth: $(call objects,$(call sources,tools/synth) tools/slmctl/convert/mix.c) $(BUILD)/libengine.a
	$(LINK) $(ENGINE_LIBS)

$(BUILD)/tests/%: $(BUILD)/obj/tests/%.o $(addprefix $(BUILD)/lib,support.a slmctl.a daemon.a engine.a)
	@mkdir -p $(@D)
	$(LINK) -lcmocka $(SLMCTL_LIBS)

synth: $(BUILD)/synth

packages:
	@tools/scripts/packages.sh build

# These two reach the script as they were typed, dollar signs included.
override MODEL := $(value MODEL)
override PROMPT := $(value PROMPT)
export MODEL PROMPT
demo:
	@tools/scripts/packages.sh demo
	@echo "Building"
	@$(MAKE) $(SUBMAKE_FLAGS) all
	@tools/scripts/demo.sh $(BUILD)

test-programs: all $(BUILD)/synth $(TESTS)

downloads:
	@tools/scripts/packages.sh test
	@echo "Building"
	@$(MAKE) $(SUBMAKE_FLAGS) $(BUILD)/slmctl
	@tools/scripts/downloads.sh $(BUILD)/slmctl

test: downloads
	@$(MAKE) $(SUBMAKE_FLAGS) test-programs
	@tools/scripts/run-tests.sh $(TESTS)

sanitize: downloads
	@$(MAKE) $(SUBMAKE_FLAGS) BUILD=$(BUILD)/asan CFLAGS='$(SANITIZE)' test-programs
	@$(FIXED_ADDRESSES) tools/scripts/run-tests.sh $(TESTS:$(BUILD)/%=$(BUILD)/asan/%)

lint:
	@tools/scripts/packages.sh lint
	@$(MAKE) $(SUBMAKE_FLAGS) --keep-going --output-sync lint-format lint-scripts lint-tidy

lint-format:
	clang-format --dry-run --Werror $(C_FILES)

lint-scripts:
	shellcheck .ci/run $(shell find tools tests -name '*.sh')
	tools/scripts/check-manual.py
	ruff check --quiet .
	ruff format --quiet --diff .

lint-tidy: $(patsubst %.c,$(BUILD)/lint/%.ok,$(filter %.c,$(C_FILES)))

$(BUILD)/lint/%.ok: %.c $(filter %.h,$(C_FILES)) .clang-tidy
	@mkdir -p $(@D)
	clang-tidy --quiet $< -- -std=c11 $(ALL_CPPFLAGS) $(call isa_flags,$<) >$@.log 2>&1 || { cat $@.log; false; }
	@mv $@.log $@

clean:
	rm -rf $(BUILD)

.PHONY: all synth packages demo test-programs downloads test sanitize clean
.PHONY: lint lint-format lint-scripts lint-tidy
.SECONDARY:
include engine/kernels/flags.mk tests/cross.mk tests/fuzz/fuzz.mk tests/soak/soak.mk tools/bench/bench.mk
include tools/package/install.mk tools/package/package.mk
-include $(shell find $(BUILD)/obj -name '*.d' 2>/dev/null)
