# The kernel levels that this machine cannot run, under emulation. For an x86-64 host with AVX2.
CROSS_TESTS = $(patsubst %.c,%,$(wildcard tests/kernels/test_*.c)) tests/golden/test_families
CROSS_PROGRAMS = slmctl $(CROSS_TESTS)

test-cross: downloads
	@tools/scripts/packages.sh cross
	@echo "Building"
	@$(MAKE) $(SUBMAKE_FLAGS) arm64-programs simde-programs all
	@tests/cross/run.sh $(BUILD) $(ARM64_ROOT) $(CROSS_TESTS)

# AArch64, for qemu-user.
ARM64_ROOT = $(or $(SLMD_TEST_CACHE),$(HOME)/.cache/slmd/tests)/arm64
ARM64_LIBRARIES = $(ARM64_ROOT)/usr/lib/aarch64-linux-gnu $(ARM64_ROOT)/lib/aarch64-linux-gnu
ARM64_CC ?= aarch64-linux-gnu-gcc
ARM64_TOOLS = CC='$(ARM64_CC)' AR=aarch64-linux-gnu-ar
ARM64_CPPFLAGS = -isystem $(ARM64_ROOT)/usr/include -isystem $(ARM64_ROOT)/usr/include/aarch64-linux-gnu
ARM64_LDFLAGS = $(ARM64_LIBRARIES:%=-L%) $(ARM64_LIBRARIES:%=-Wl,-rpath-link,%)
ARM64_MAKE = $(MAKE) BUILD=$(BUILD)/arm64 $(ARM64_TOOLS) CPPFLAGS='$(ARM64_CPPFLAGS)' LDFLAGS='$(ARM64_LDFLAGS)'

arm64-programs:
	@tests/cross/sysroot.sh $(ARM64_ROOT)
	@+$(ARM64_MAKE) $(addprefix $(BUILD)/arm64/,slmd $(CROSS_PROGRAMS))

# The x86 levels that qemu lacks, with SIMDe for their instructions. Their objects come before the engine's
# library, and so replace its own. They are compiled from a copy that calls SIMDe.
SIMDE = $(BUILD)/simde
SIMDE_LEVELS = $(basename $(notdir $(wildcard engine/kernels/x86/avx512*.c engine/kernels/x86/avx_vnni.c)))
SIMDE_SOURCES = $(patsubst engine/%,$(SIMDE)/source/%,$(wildcard engine/kernels/x86/*))
SIMDE_OBJECTS = $(SIMDE_LEVELS:%=$(SIMDE)/%.o) $(call objects,$(SIMDE)/source/base/cpu.c tests/cross/simde_levels.c)

$(SIMDE)/source/%: engine/% tests/cross/simde.sed
	@mkdir -p $(@D)
	sed -E -f tests/cross/simde.sed $< >$@

# The level's real object is remade whenever one of its headers changes.
$(SIMDE_LEVELS:%=$(SIMDE)/%.o): $(SIMDE)/%.o: $(SIMDE_SOURCES) tests/cross/simde.h $(BUILD)/obj/engine/kernels/x86/%.o
	$(CC) -I$(SIMDE)/source $(ALL_CPPFLAGS) $(ALL_CFLAGS) $(isa_avx2) -Og -g0 -fno-strict-aliasing -Wno-psabi \
	    -include tests/cross/simde.h -c -o $@ $(SIMDE)/source/kernels/x86/$*.c

$(SIMDE)/slmctl: $(SIMDE_OBJECTS) $(call objects,tools/slmctl/main.c) $(BUILD)/libslmctl.a $(COMMON_ARCHIVES)
	$(LINK) $(SLMCTL_LIBS)

$(SIMDE)/tests/%: $(SIMDE_OBJECTS) $(BUILD)/obj/tests/%.o $(TEST_ARCHIVES)
	@mkdir -p $(@D)
	$(LINK) -lcmocka $(SLMCTL_LIBS)

simde-programs: $(addprefix $(SIMDE)/,$(CROSS_PROGRAMS))

.PHONY: test-cross arm64-programs simde-programs
