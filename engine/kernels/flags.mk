# Only a level's own file is compiled with its instructions, so one binary runs on every processor.
TARGET := $(shell $(CC) -dumpmachine 2>/dev/null)
ifneq ($(filter x86_64%,$(TARGET)),)
isa_sse = -mssse3
# Haswell, which lacks the prefetch for writing, passes over it.
isa_avx2 = -mavx2 -mfma -mf16c -mprfchw
isa_avx_vnni = $(isa_avx2) -mavxvnni
isa_avx512 = $(isa_avx2) -mavx512f -mavx512bw -mavx512dq -mavx512vl
isa_avx512_vnni = $(isa_avx512) -mavx512vnni
else ifneq ($(filter aarch64%,$(TARGET)),)
# Cores that run in order need their instructions scheduled, and the others do not mind.
isa_neon = -mtune=cortex-a53 -fschedule-insns -fsched-pressure -fno-auto-inc-dec
isa_dotprod = $(isa_neon) -march=armv8.2-a+dotprod
isa_i8mm = $(isa_dotprod)+i8mm
endif
# The flags for the source file $(1).
isa_flags = $(isa_$(basename $(notdir $(1))))
# Kernels view the same scratch memory as bytes, words and floats.
KERNEL_FLAGS = -fno-strict-aliasing $(call isa_flags,$<)

# Unrolled and inlined, a level takes minutes to compile with a sanitizer or with full debugging information.
# So a sanitized build has it twice: as plain loops, checked, for tests/kernels/, and unchecked for the rest.
$(call objects,$(LEVEL_SOURCES)): ISA_FLAGS = $(KERNEL_FLAGS) -O2 -g1 -fno-sanitize=all
ifneq ($(findstring -fsanitize,$(CFLAGS)),)
$(filter $(BUILD)/tests/kernels/%,$(TESTS)): $(LEVEL_SOURCES:%.c=$(BUILD)/obj/checked/%.o)
endif
$(BUILD)/obj/checked/%.o: %.c
	@mkdir -p $(@D)
	$(CC) $(ALL_CPPFLAGS) -DSLM_PLAIN_LOOPS $(ALL_CFLAGS) $(KERNEL_FLAGS) -MMD -MP -c -o $@ $<
