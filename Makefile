# Builds slmd and slmctl into $(BUILD). docs/development.md describes the targets.
BUILD ?= build
CFLAGS ?= -O2 -g
WERROR ?=
WARNINGS = -Wall -Wextra $(WERROR) -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wvla
# Contraction is off so that the source alone decides how a float sum is rounded.
ALL_CFLAGS = -std=c11 -fopenmp -ffp-contract=off -fno-math-errno $(WARNINGS) $(CFLAGS)
ALL_CPPFLAGS = -D_GNU_SOURCE -Iengine -I. -isystem $(BUILD)/generated $(CPPFLAGS)
ENGINE_LIBS = -lpcre2-8 -lutf8proc -ljansson -lm
DAEMON_LIBS = -lpaho-mqtt3as -lyaml -lprotobuf-c -lsqlite3 -lssl -lcrypto $(ENGINE_LIBS)
SLMCTL_LIBS = -lcsv -lgumbo -lcurl -lncursesw -ltinfo $(DAEMON_LIBS)
LINK = $(CC) $(ALL_CFLAGS) -Wl,--as-needed $(LDFLAGS) -o $@ $(filter %.o,$^) $(filter %.a,$^)

sources = $(sort $(shell find $(1) -name '*.c' 2>/dev/null))
objects = $(patsubst %.c,$(BUILD)/obj/%.o,$(1))

C_FILES = $(sort $(shell find engine daemon tools tests -name '*.[ch]'))
# For the targets that first install their packages and then build, on all cores unless -j was given.
SUBMAKE_FLAGS = --no-print-directory --silent $(if $(filter -j%,$(MAKEFLAGS)),,-j$(shell nproc))

all: $(BUILD)/slmd $(BUILD)/slmctl

$(BUILD)/obj/%.o: %.c
	@mkdir -p $(@D)
	$(CC) $(ALL_CPPFLAGS) $(ALL_CFLAGS) $(ISA_FLAGS) -MMD -MP -c -o $@ $<

SPARKPLUG_CODE = $(BUILD)/generated/sparkplug.pb-c.c
$(SPARKPLUG_CODE): daemon/request/sparkplug.proto
	@mkdir -p $(@D)
	protoc-c --proto_path=$(<D) --c_out=$(@D) $<
$(addprefix $(BUILD)/,$(addsuffix /daemon/request/sparkplug.o,obj obj/tsan fuzz/obj)): $(SPARKPLUG_CODE)

# slmctl loads Poppler only to read a PDF, so it is compiled with its headers and not linked with it.
POPPLER_FLAGS = $(patsubst -I%,-isystem %,$(shell pkg-config --cflags-only-I poppler-glib))
%/pdf/poppler.o: ALL_CPPFLAGS += $(POPPLER_FLAGS)
%/pdf/poppler.ok: ALL_CPPFLAGS += $(POPPLER_FLAGS)

$(addprefix $(BUILD)/,$(addsuffix /tools/slmctl/convert/calibration.o,obj fuzz/obj)): tools/slmctl/convert/calibration.txt

# The SIMD kernels take most of a build's time, so a sanitized build takes them from the usual one.
LEVEL_BUILD ?= $(BUILD)
LEVEL_SOURCES = $(wildcard engine/kernels/x86/*.c engine/kernels/arm/*.c)
# slmctl links what it has in common with slmd, and nothing of this.
SERVICE_SOURCES = $(filter-out daemon/main.c,$(wildcard daemon/*.c)) $(call sources,daemon/front daemon/core)
COMMON_ARCHIVES = $(BUILD)/libcommon.a $(BUILD)/libengine.a
DAEMON_ARCHIVES = $(BUILD)/libservice.a $(COMMON_ARCHIVES)

$(BUILD)/libengine.a: $(LEVEL_SOURCES:%.c=$(LEVEL_BUILD)/obj/%.o) \
    $(call objects,$(filter-out $(LEVEL_SOURCES),$(call sources,engine)))
$(BUILD)/libcommon.a: $(call objects,$(filter-out daemon/main.c $(SERVICE_SOURCES),$(call sources,daemon)))
$(BUILD)/libservice.a: $(call objects,$(SERVICE_SOURCES))
$(BUILD)/libslmctl.a: $(call objects,$(filter-out tools/slmctl/main.c,$(call sources,tools/slmctl)))
$(BUILD)/%.a:
	@mkdir -p $(@D)
	rm -f $@ && $(AR) rcs $@ $^

$(BUILD)/slmd: $(call objects,daemon/main.c) $(DAEMON_ARCHIVES)
	$(LINK) $(DAEMON_LIBS)

$(BUILD)/slmctl: $(call objects,$(call sources,tools/slmctl)) $(COMMON_ARCHIVES)
	$(LINK) $(SLMCTL_LIBS)

$(BUILD)/synth: $(call objects,$(call sources,tools/synth)) $(BUILD)/libslmctl.a $(COMMON_ARCHIVES)
	$(LINK) $(SLMCTL_LIBS)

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

lint:
	@tools/scripts/packages.sh lint
	@$(MAKE) $(SUBMAKE_FLAGS) --keep-going --output-sync lint-format lint-includes lint-scripts lint-tidy

lint-format:
	clang-format --dry-run --Werror $(C_FILES)

lint-includes:
	tools/scripts/check-includes.py

lint-scripts: venv
	shellcheck .ci/run $(shell find tools tests -name '*.sh')
	tools/scripts/check-manual.py
	.venv/bin/ruff check --quiet .
	.venv/bin/ruff format --quiet --diff .

# The static analyzer takes nearly all of clang-tidy's time. It gives up on a function after this many states;
# `make test-all` allows it the 225,000 of its default.
TIDY_NODES ?= 10000
TIDY = $(BUILD)/lint/$(TIDY_NODES)
lint-tidy: $(patsubst %.c,$(TIDY)/%.ok,$(filter %.c,$(C_FILES)))

$(TIDY)/%.ok: %.c $(filter %.h,$(C_FILES)) $(SPARKPLUG_CODE) .clang-tidy
	@mkdir -p $(@D)
	clang-tidy --quiet $< -- -std=c11 $(ALL_CPPFLAGS) $(call isa_flags,$<) \
	    -Xclang -analyzer-config -Xclang max-nodes=$(TIDY_NODES) >$@.log 2>&1 || { cat $@.log; false; }
	@mv $@.log $@

clean:
	rm -rf $(BUILD)

.PHONY: all synth packages demo clean
.PHONY: lint lint-format lint-includes lint-scripts lint-tidy
.SECONDARY:
include tests/tests.mk engine/kernels/flags.mk tests/cross.mk tests/fuzz/fuzz.mk tests/soak/soak.mk tools/bench/bench.mk
include tools/bench/arm/simulate.mk tools/package/install.mk tools/package/package.mk
-include $(shell find $(BUILD)/obj -name '*.d' 2>/dev/null)
